// Package api is a thin client of the Proxmox VE API.
//
// It knows the wire format, logins, tasks and which failures are safe to repeat,
// and nothing about what a guest should look like. Configurations are keys and a
// digest, not structs. Request bodies and credentials never appear in its errors.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	defaultPort = "8006"
	apiRoot     = "/api2/json"
	// replyTimeout is well past the 30 s after which the server's proxy gives up.
	replyTimeout = 90 * time.Second
	maxReply     = 64 << 20
	// maxConnections keeps requests waiting here, where they cannot time out, and not before a node's few workers.
	maxConnections = 16

	byteOrderMark = "\ufeff"
)

// Config says how to reach a cluster. It needs a Token, or a User and Password.
type Config struct {
	// Endpoints are nodes of one cluster, such as "https://pve1:8006". The next
	// is tried when one cannot be reached.
	Endpoints []string
	// Token has the form "USER@REALM!NAME=SECRET".
	Token          string
	User, Password string
	// Ticket and CSRF are those of a login made elsewhere, in place of the above.
	Ticket, CSRF string
	// MinTLS raises the oldest version of TLS that is accepted above 1.2.
	MinTLS uint16
	// CAFile holds the certificates to trust in place of the system's.
	CAFile string
	// Fingerprint is the SHA-256 fingerprint of the certificate to trust. With
	// several endpoints it is a list, separated by commas.
	Fingerprint string
	Insecure    bool
	Route       Route
	// RetryDelay is the first pause before a retry or a poll; 50 ms by default.
	// Every later pause is a multiple of it.
	RetryDelay time.Duration
}

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	endpoints []string
	// current is the index of the endpoint in use.
	current atomic.Int64
	http    *http.Client
	login   *login
	delay   time.Duration

	mu sync.Mutex
	// lookouts are by node.
	lookouts map[string]*lookout
}

// Params are the parameters of a request. Booleans are "0" and "1": see Flag.
type Params map[string]string

func (p Params) encode() string {
	values := url.Values{}
	for key, value := range p {
		values.Set(key, value)
	}
	return values.Encode()
}

// New checks cfg and returns a client that has not connected yet.
func New(cfg Config) (*Client, error) {
	c := &Client{delay: cfg.RetryDelay, lookouts: map[string]*lookout{}}
	if c.delay <= 0 {
		c.delay = 50 * time.Millisecond
	}
	for _, text := range cfg.Endpoints {
		endpoint, err := ParseEndpoint(text)
		if err != nil {
			return nil, err
		}
		c.endpoints = append(c.endpoints, endpoint)
	}
	if len(c.endpoints) == 0 {
		return nil, errors.New(`no Proxmox address is set: set url or GUESTFORM_URL to one such as "https://pve1:8006"`)
	}
	trust, err := cfg.TLS()
	if err != nil {
		return nil, err
	}
	if c.login, err = newLogin(cfg); err != nil {
		return nil, err
	}
	transport, err := cfg.Route.over(&http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSClientConfig:       trust,
		TLSHandshakeTimeout:   15 * time.Second,
		ResponseHeaderTimeout: replyTimeout,
		MaxConnsPerHost:       maxConnections,
		MaxIdleConnsPerHost:   maxConnections,
		// The server hangs up after 5 idle seconds. A write that crossed its
		// goodbye would have an unknown outcome.
		IdleConnTimeout: 3 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	c.http = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c, nil
}

// ParseEndpoint returns the canonical form of a node's address, "https://HOST:PORT".
// It accepts what a browser's address bar or another provider's settings hold.
func ParseEndpoint(text string) (string, error) {
	u, err := url.Parse(trimSetting(text))
	switch {
	case err != nil || u.Hostname() == "":
		return "", errors.New(`a Proxmox address must look like "https://pve1:8006"`)
	case u.User != nil:
		return "", fmt.Errorf("the address of %s holds a login: remove it, and set token or GUESTFORM_TOKEN", u.Host)
	case u.Scheme != "https":
		return "", fmt.Errorf(`a Proxmox node speaks only HTTPS: write its address as "https://%s"`, u.Host)
	}
	if path := strings.TrimRight(u.Path, "/"); path != "" && path != apiRoot {
		return "", fmt.Errorf(`a Proxmox address has no path: write it as "https://%s"`, u.Host)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("the port of %s is out of range: use 1 to 65535, or leave it out for %s", u.Host, defaultPort)
	}
	// An IPv6 zone names an interface, whose case counts.
	host, zone, zoned := strings.Cut(u.Hostname(), "%")
	if host = strings.ToLower(host); zoned {
		host += "%" + zone
	}
	return (&url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(host, strconv.FormatUint(port, 10))}).String(), nil
}

// trimSetting takes off what surrounds a value that was read from a file.
func trimSetting(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || string(r) == byteOrderMark })
}

// URL returns the first endpoint, which names the cluster.
func (c *Client) URL() string { return c.endpoints[0] }

// Identity returns the token's or the user's name, without any secret.
func (c *Client) Identity() string { return c.login.name }

// UsesToken reports whether the client logs in with an API token.
func (c *Client) UsesToken() bool { return c.login.token != "" }

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Path joins the parts of a path, escaping each.
func Path(parts ...string) string {
	var path strings.Builder
	for _, part := range parts {
		path.WriteString("/" + url.PathEscape(part))
	}
	return path.String()
}

// Get reads path into a T, repeating the request after any passing failure.
func Get[T any](ctx context.Context, c *Client, path string, params Params) (T, error) {
	return Call[T](ctx, c, http.MethodGet, path, params)
}

// GetReply is Get for a reply that says more than its data: T is the whole of it.
func GetReply[T any](ctx context.Context, c *Client, path string, params Params) (T, error) {
	return decode[T](c.send(ctx, request{method: http.MethodGet, path: path, params: params, whole: true}))
}

// Call makes a request and reads the reply's data into a T. A write is repeated
// only after failures that prove it did not happen; see IsUncertain.
func Call[T any](ctx context.Context, c *Client, method, path string, params Params) (T, error) {
	return decode[T](c.send(ctx, request{method: method, path: path, params: params}))
}

// Do is Call for a request whose reply does not matter.
func (c *Client) Do(ctx context.Context, method, path string, params Params) error {
	_, err := c.send(ctx, request{method: method, path: path, params: params})
	return err
}

func decode[T any](data json.RawMessage, err error) (T, error) {
	var v T
	if err != nil || len(data) == 0 {
		return v, err
	}
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fmt.Errorf("the server gave a reply that guestform cannot read: %w", err)
	}
	return v, nil
}

type request struct {
	method, path string
	params       Params
	// upload replaces params as the body.
	upload *upload
	// anonymous requests carry no credentials.
	anonymous bool
	// whole asks for all of the reply, and not only its data.
	whole bool
}

// attempt sends r to one endpoint, once.
func (c *Client) attempt(ctx context.Context, endpoint string, r request) (json.RawMessage, error) {
	req, err := r.build(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	if !r.anonymous {
		if err := c.login.sign(ctx, c, req.Header); err != nil {
			return nil, err
		}
	}
	req, sent := traceSending(req)
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, transportError(r, endpoint, err, sent.Load())
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return nil, transportError(r, endpoint, err, true)
	}
	var reply envelope
	err = json.Unmarshal(body, &reply)
	switch {
	case resp.StatusCode != http.StatusOK:
		return nil, c.replyError(r, resp, reply)
	case err != nil:
		return nil, fmt.Errorf("%s did not answer like a Proxmox VE server: check the address and its port, which is usually %s", endpoint, defaultPort)
	case r.whole:
		return body, nil
	}
	return reply.Data, nil
}

type envelope struct {
	Data    json.RawMessage   `json:"data"`
	Message string            `json:"message"`
	Errors  map[string]string `json:"errors"`
}

func (r request) build(ctx context.Context, endpoint string) (*http.Request, error) {
	target := endpoint + apiRoot + r.path
	if r.upload != nil {
		return r.upload.request(ctx, target)
	}
	form := r.params.encode()
	if r.method == http.MethodGet || r.method == http.MethodDelete {
		if form != "" {
			target += "?" + form
		}
		return http.NewRequestWithContext(ctx, r.method, target, nil)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, strings.NewReader(form))
	if err == nil {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return req, err
}
