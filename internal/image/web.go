package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	// maxTries is how many failures in a row end a request.
	maxTries      = 5
	maxRedirects  = 10
	maxRetryAfter = time.Minute
)

// web makes GET requests that cannot hang and whose errors hold no secrets.
type web struct {
	client       *http.Client
	stallTimeout time.Duration
	retryDelay   time.Duration
}

func defaultClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}}
}

// unavailableError is a failure that says nothing about the image itself, so a
// cached copy may stand in.
type unavailableError struct {
	error
	// transient says that trying again may help, after at least retryAfter.
	transient  bool
	retryAfter time.Duration
}

func (e *unavailableError) Unwrap() error { return e.error }

func isUnavailable(err error) bool {
	_, ok := errors.AsType[*unavailableError](err)
	return ok
}

func errInterrupted(cause string) error {
	return &unavailableError{
		error:     fmt.Errorf("%s; check the network and any proxy settings (HTTPS_PROXY), then try again", cause),
		transient: true,
	}
}

// redirectError is a redirect that was not followed.
type redirectError string

func (e redirectError) Error() string { return string(e) }

// get returns any response the server gives. Unless the caller verifies the
// body, a redirect may not lead from HTTPS to HTTP.
func (w web) get(ctx context.Context, u *url.URL, header http.Header, verified bool) (*http.Response, error) {
	watched, cancel := context.WithCancel(ctx)
	req, err := http.NewRequestWithContext(watched, http.MethodGet, u.String(), nil)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("the URL is malformed: %s", describeNetError(err))
	}
	req.Header = header
	req.Header.Set("User-Agent", "guestform")

	client := *w.client
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer") // it would show the query to the next server
		switch {
		case len(via) >= maxRedirects:
			return redirectError("the server redirects in circles; check the URL")
		case !verified && via[0].URL.Scheme == "https" && next.URL.Scheme != "https":
			return redirectError("the server redirects from HTTPS to plain HTTP, where the file could be altered; give the image's hash as its checksum")
		case w.client.CheckRedirect != nil:
			return w.client.CheckRedirect(next, via)
		}
		return nil
	}

	dog := &watchdog{parent: ctx, watched: watched, cancel: cancel, timeout: w.stallTimeout, timer: time.AfterFunc(w.stallTimeout, cancel)}
	resp, err := client.Do(req)
	dog.timer.Stop()
	if err != nil {
		defer cancel()
		return nil, dog.explain("cannot reach "+u.Host, err)
	}
	dog.body, resp.Body = resp.Body, dog
	return resp, nil
}

// watchdog is a response body that gives up on a silent server.
type watchdog struct {
	parent, watched context.Context
	cancel          context.CancelFunc
	timeout         time.Duration
	timer           *time.Timer
	body            io.ReadCloser
}

func (d *watchdog) Read(p []byte) (int, error) {
	d.timer.Reset(d.timeout)
	n, err := d.body.Read(p)
	d.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.explain("the transfer broke off", err)
	}
	return n, err
}

func (d *watchdog) Close() error {
	defer d.cancel()
	return d.body.Close()
}

func (d *watchdog) explain(what string, err error) error {
	if d.parent.Err() != nil {
		return context.Cause(d.parent)
	}
	if d.watched.Err() != nil {
		return errInterrupted(fmt.Sprintf("%s: the server sent nothing for %s", what, d.timeout))
	}
	if redirect, ok := errors.AsType[redirectError](err); ok {
		return redirect
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &unavailableError{error: fmt.Errorf("%s: %s; check this machine's clock, and add a private CA to its trust store", what, describeNetError(err))}
	}
	return errInterrupted(what + ": " + describeNetError(err))
}

func errStatus(resp *http.Response) error {
	code := resp.StatusCode
	answer := fmt.Sprintf("the server answered %d %s", code, http.StatusText(code))
	switch {
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16) // a date counts as absent
		return &unavailableError{
			error:      fmt.Errorf("%s; try again later", answer),
			transient:  true,
			retryAfter: min(time.Duration(seconds)*time.Second, maxRetryAfter),
		}
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("%s; check the credentials in the URL, and that a signed URL has not expired", answer)
	case code == http.StatusNotFound, code == http.StatusGone:
		return fmt.Errorf("%s; check the URL, since publishers move or remove old releases", answer)
	}
	return fmt.Errorf("%s; check that the URL leads straight to the file", answer)
}

// pause waits out the given consecutive failure and returns nil, or returns
// the error that ends the request.
func (w web) pause(ctx context.Context, err error, failures, tries int) error {
	unavailable, ok := errors.AsType[*unavailableError](err)
	if !ok || !unavailable.transient || failures >= tries {
		return err
	}
	select {
	case <-time.After(max(w.retryDelay<<(failures-1), unavailable.retryAfter)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// text returns a checksum file or a directory index.
func (w web) text(ctx context.Context, u *url.URL, tries int) (string, error) {
	for failures := 1; ; failures++ {
		text, err := w.textOnce(ctx, u)
		if err == nil {
			return text, nil
		}
		if err := w.pause(ctx, err, failures, tries); err != nil {
			return "", err
		}
	}
}

func (w web) textOnce(ctx context.Context, u *url.URL) (string, error) {
	// A trickle never trips the watchdog, so the whole has a deadline too.
	limit := 4 * w.stallTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errInterrupted(fmt.Sprintf("the server took more than %s", limit)))
	defer cancel()
	resp, err := w.get(ctx, u, http.Header{}, false)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode != http.StatusOK:
		return "", errStatus(resp)
	case resp.ContentLength > maxTextSize:
		return "", errTextTooLarge
	}
	return readText(resp.Body)
}
