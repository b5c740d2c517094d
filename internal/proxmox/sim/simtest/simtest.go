// Package simtest gives a test a simulated Proxmox VE cluster over TLS on
// loopback, and checks every request against Proxmox's published schema.
package simtest

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// Server is a cluster that is being served. Token and Password give root's credentials.
type Server struct {
	*sim.Cluster
	// URL and Fingerprint are those of the first node.
	URL, Fingerprint string
	// Listeners has one entry for each node. Close one to have its port refuse connections.
	Listeners []*sim.Listener
	// CAFile is the path of a certificate that vouches for every node.
	CAFile string

	t      testing.TB
	client *http.Client

	mu         sync.Mutex
	requests   []sim.Request
	violations []string
	lenient    bool
}

// Start serves a new cluster until the test ends. The test then fails if a
// request broke the schema, or asked for an endpoint that the simulator lacks.
func Start(t testing.TB, opts sim.Options) *Server {
	t.Helper()
	s := &Server{t: t, CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	var schema *Schema
	observe := opts.Observe
	opts.Observe = func(r sim.Request) {
		s.record(schema, r)
		if observe != nil {
			observe(r)
		}
	}
	var err error
	if s.Cluster, err = sim.New(opts); err != nil {
		t.Fatal(err)
	}
	schema = LoadSchema(t, s.Version())
	t.Cleanup(s.stop)
	for _, name := range s.NodeNames() {
		l, err := s.Listen(name, "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		s.Listeners = append(s.Listeners, l)
	}
	s.URL, s.Fingerprint = s.Listeners[0].URL, s.Listeners[0].Fingerprint
	if err := os.WriteFile(s.CAFile, s.CA(), 0o600); err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.CA())
	s.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return s
}

func (s *Server) stop() {
	for _, l := range s.Listeners {
		_ = l.Close() // the test may have closed it
	}
	s.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, violation := range s.violations {
		s.t.Error(violation)
	}
}

func (s *Server) record(schema *Schema, r sim.Request) {
	var violation string
	if schema != nil {
		if err := schema.Check(r.Method, r.Path, r.Params); err != nil {
			violation = fmt.Sprintf("%s %s breaks the schema of Proxmox VE %d: %v", r.Method, r.Path, s.Version(), err)
		}
	}
	if violation == "" && s.Endpoint(r.Method, r.Path) == "" {
		violation = fmt.Sprintf("%s %s is not simulated", r.Method, r.Path)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	if violation != "" && !s.lenient && !slices.Contains(s.violations, violation) {
		s.violations = append(s.violations, violation)
	}
}

// AllowInvalid is for a test that sends wrong requests on purpose: from now on
// they do not fail it.
func (s *Server) AllowInvalid() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lenient = true
}

// Requests returns the requests so far whose "METHOD /path" matches the
// regular expression, in the order of their replies.
func (s *Server) Requests(match string) []sim.Request {
	pattern := regexp.MustCompile(match)
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r sim.Request) bool { return !pattern.MatchString(r.Method + " " + r.Path) })
}

// Count counts what Requests returns.
func (s *Server) Count(match string) int { return len(s.Requests(match)) }

// ForgetRequests empties the record of requests.
func (s *Server) ForgetRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = nil
}

// Client returns an HTTP client that trusts the nodes.
func (s *Server) Client() *http.Client { return s.client }

// Try sends a request such as "POST /pools" with root's token and "name=value"
// parameters, and returns the reply's data. If that is a task, it waits until
// the cluster is idle and returns the task's error.
func (s *Server) Try(request string, params ...string) (json.RawMessage, error) {
	data, err := s.TryAs(s.Token(), request, params...)
	var upid string
	if err != nil || !strings.HasPrefix(string(data), `"UPID:`) {
		return data, err
	}
	if err := json.Unmarshal(data, &upid); err != nil {
		return nil, err
	}
	if err := s.Settle(s.t.Context()); err != nil {
		return nil, err
	}
	status, err := s.TryAs(s.Token(), "GET /nodes/"+strings.Split(upid, ":")[1]+"/tasks/"+url.PathEscape(upid)+"/status")
	if err != nil {
		return nil, err
	}
	var task struct{ ExitStatus string }
	if err := json.Unmarshal(status, &task); err != nil {
		return nil, err
	}
	if task.ExitStatus != "OK" && !strings.HasPrefix(task.ExitStatus, "WARNINGS") {
		return data, fmt.Errorf("%s: task failed: %s", request, task.ExitStatus)
	}
	return data, nil
}

// Do is Try for a request that must succeed.
func (s *Server) Do(request string, params ...string) json.RawMessage {
	s.t.Helper()
	data, err := s.Try(request, params...)
	if err != nil {
		s.t.Fatal(err)
	}
	return data
}

// TryAs sends one request with a token, and waits for no task.
func (s *Server) TryAs(token, request string, params ...string) (json.RawMessage, error) {
	method, path, _ := strings.Cut(request, " ")
	form := url.Values{}
	for _, p := range params {
		name, value, _ := strings.Cut(p, "=")
		form.Add(name, value)
	}
	body := form.Encode()
	if method == http.MethodGet || method == http.MethodDelete {
		path, body = path+"?"+body, ""
	}
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+"/api2/json"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "PVEAPIToken="+token)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var reply struct{ Data, Errors json.RawMessage }
	err = json.NewDecoder(resp.Body).Decode(&reply)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s %s", request, resp.Status, reply.Errors)
	}
	return reply.Data, err
}

// NewToken makes the user NAME@pve, gives it the privileges that grants lists
// for each ACL path, and returns a token that has them all.
func (s *Server) NewToken(name string, grants map[string][]string) string {
	s.t.Helper()
	user, n := name+"@pve", 0
	s.Do("POST /access/users", "userid="+user)
	for path, privileges := range grants {
		n++
		role := fmt.Sprint(name, n)
		s.Do("POST /access/roles", "roleid="+role, "privs="+strings.Join(privileges, ","))
		s.Do("PUT /access/acl", "path="+path, "roles="+role, "users="+user)
	}
	var token struct{ Value string }
	if err := json.Unmarshal(s.Do("POST /access/users/"+user+"/token/test", "privsep=0"), &token); err != nil {
		s.t.Fatal(err)
	}
	return user + "!test=" + token.Value
}

// QCOW2 returns an empty qcow2 image of a disk of this many bytes, up to 4 TiB.
func QCOW2(size int64) []byte {
	const cluster, bytesPerTable = 1 << 16, 1 << 29
	// The clusters are the header, the refcount table, its block and the L1 table.
	image, be := make([]byte, 4*cluster), binary.BigEndian
	copy(image, "QFI\xfb")
	be.PutUint32(image[4:], 2)
	be.PutUint32(image[20:], 16)
	be.PutUint64(image[24:], uint64(size))
	be.PutUint32(image[36:], uint32((size+bytesPerTable-1)/bytesPerTable))
	be.PutUint64(image[40:], 3*cluster)
	be.PutUint64(image[48:], cluster)
	be.PutUint32(image[56:], 1)
	be.PutUint64(image[cluster:], 2*cluster)
	for i := range 4 {
		be.PutUint16(image[2*cluster+2*i:], 1)
	}
	return image
}
