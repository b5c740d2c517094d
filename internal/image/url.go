package image

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// parseWebURL never passes on the parser's own error, which quotes the URL.
func parseWebURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return nil, errors.New("the URL is malformed; check its host and port, and percent-encode special characters in it")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, fmt.Errorf("%s URLs are not supported; use https, http or file, or download the file and give its path", u.Scheme)
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host; write it as https://host/path")
	}
	if port := u.Port(); port != "" {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, errors.New("the URL's port is out of range; use one up to 65535")
		}
	}
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	u.Fragment, u.RawFragment = "", ""
	return u, nil
}

// redactURL leaves out the credentials and the query, where tokens travel.
func redactURL(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// urlIdentity keeps the query, which may select the file, but not the
// credentials, which do not.
func urlIdentity(u *url.URL) string {
	return redactURL(u) + "?" + u.RawQuery
}

// Redact returns a source or checksum in a form that is safe to print: a URL
// loses its credentials and query, even if it is malformed.
func Redact(text string) string {
	const longest = 300
	text = strings.TrimSpace(text)
	if u, err := parseWebURL(text); err == nil {
		text = redactURL(u)
	} else if scheme := schemePattern.FindString(text); scheme != "" && !strings.HasPrefix(strings.ToLower(text), "file:///") {
		rest := text[len(scheme):]
		at, query := strings.LastIndex(rest, "@"), strings.IndexAny(rest+"?", "?#")
		// With the @ after the ?, either side of it could be the secret.
		text = scheme + "..."
		if at < query {
			text = scheme + rest[at+1:query]
		}
	}
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return text
}

var (
	// schemePattern also takes "https:/host" for a URL, if a malformed one.
	schemePattern    = regexp.MustCompile(`^(?:[A-Za-z][A-Za-z0-9+.-]+://|(?i:https?):/)`)
	quotedURLPattern = regexp.MustCompile(`"[^"]*[?@][^"]*"`)
)

// describeNetError words a transport error without the URLs that net/http
// quotes in it, those of redirects included.
func describeNetError(err error) string {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return quotedURLPattern.ReplaceAllString(err.Error(), `"..."`)
}
