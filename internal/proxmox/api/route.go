package api

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// Route is what lies between a client and its cluster.
type Route struct {
	// Proxy is the URL of an HTTP or SOCKS proxy, in place of the environment's.
	Proxy string
	// Headers are names and values in turn, with commas between them, for a gateway.
	Headers string
	// Log is a file that gets a line for each request, or with OnlyFailures for each
	// that fails. A line has no parameter, header or reply.
	Log          string
	OnlyFailures bool
}

// routed sends each request by a Route.
type routed struct {
	*http.Transport
	Route
	headers http.Header
}

func (r Route) over(t *http.Transport) (http.RoundTripper, error) {
	if r == (Route{}) {
		return t, nil
	}
	if r.Proxy != "" {
		proxy, err := url.Parse(r.Proxy)
		if err != nil || proxy.Host == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme) {
			return nil, errors.New(`a proxy's address must look like "http://proxy:3128" or "socks5://proxy:1080"`)
		}
		t.Proxy = http.ProxyURL(proxy)
	}
	headers := http.Header{}
	if r.Headers != "" {
		for pair := range slices.Chunk(strings.Split(r.Headers, ","), 2) {
			if len(pair) < 2 {
				return nil, errors.New(`the last HTTP header has no value: write them as "Name,value,Name,value"`)
			}
			headers.Set(strings.TrimSpace(pair[0]), strings.TrimSpace(pair[1]))
		}
	}
	return &routed{t, r, headers}, r.record("")
}

func (r *routed) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	for name, values := range r.headers {
		if req.Header[name] == nil {
			req.Header[name] = values
		}
	}
	started := time.Now()
	resp, err := r.Transport.RoundTrip(req)
	outcome := "no reply"
	if err == nil {
		outcome = fmt.Sprint(resp.StatusCode)
	}
	if !r.OnlyFailures || err != nil || resp.StatusCode >= http.StatusBadRequest {
		// The file could be opened at the start, and a lost line is no reason to fail a request that was made.
		_ = r.record(fmt.Sprintf("%s %s %s: %s in %s\n", started.Format(time.RFC3339), req.Method, req.URL.Path, outcome, time.Since(started).Round(time.Millisecond)))
	}
	return resp, err
}

func (r Route) record(line string) error {
	if r.Log == "" {
		return nil
	}
	file, err := os.OpenFile(r.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("cannot write the log of requests: %w", err)
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
