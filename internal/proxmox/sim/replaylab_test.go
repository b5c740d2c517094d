package sim_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const labToken = "root@pam!lab"

// lab is a cluster like the one that the transcripts were recorded on, reached
// through pipes so that it can run on a fake clock.
type lab struct {
	*sim.Cluster
	t          *testing.T
	transcript []exchange
	client     *http.Client
	// ours maps recorded UPIDs, digests, tickets and checksums to the simulator's.
	ours map[string]string
	// secrets holds the secret of each token.
	secrets map[string]string
	// caughtUp is set where the statistics were up to date in the recording.
	caughtUp bool
}

type pipeListener chan net.Conn

func (p pipeListener) Close() error   { close(p); return nil }
func (p pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func newLab(t *testing.T, version int, transcript []exchange) *lab {
	c, err := sim.New(sim.Options{
		Version: version, Scale: 1,
		Nodes: []sim.Node{{Name: "pve1", CPUs: 2, Memory: 25273532416, NoKVM: true, Unrouted: true}, {Name: "pve2", CPUs: 2, Memory: 25273532416, NoKVM: true, Unrouted: true}},
		Storages: []sim.Storage{
			{Name: "local"}, {Name: "shared", Shared: true, Content: strings.Fields("images import iso rootdir snippets vztmpl")},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	// The recorded guests had no operating system, and no HA manager ran.
	c.SetSystem("", sim.System{Hung: true})
	c.PauseHA(true)
	pipes := map[string]pipeListener{}
	for _, name := range c.NodeNames() {
		pipe, server := make(pipeListener), &http.Server{Handler: c.Handler(name)}
		pipes[name+":80"] = pipe
		go func() { _ = server.Serve(pipe) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	l := &lab{Cluster: c, t: t, transcript: transcript, ours: map[string]string{}, secrets: map[string]string{}}
	l.client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
		near, far := net.Pipe()
		pipes[address] <- far
		return near, nil
	}}}
	id, secret, _ := strings.Cut(c.Token(), "=")
	l.secrets[id] = secret
	l.doAs("token "+id, "POST /access/users/root@pam/token/lab", "privsep=0")
	return l
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// do makes a request that the recorder made without recording it.
func (l *lab) do(request string, params ...string) {
	l.t.Helper()
	l.doAs("token "+labToken, request, params...)
}

func (l *lab) doAs(auth, request string, params ...string) exchange {
	l.t.Helper()
	e := exchange{Auth: auth, Via: "pve1", Params: map[string]json.RawMessage{}}
	e.Method, e.Path, _ = strings.Cut(request, " ")
	for _, p := range params {
		name, value, _ := strings.Cut(p, "=")
		e.Params[name] = json.RawMessage(strconv.Quote(value))
	}
	got := l.send(e)
	if got.Status != http.StatusOK {
		l.t.Fatalf("%s: %d %v", request, got.Status, got.Body)
	}
	l.learn(got, got)
	if upid, _ := got.data().(string); strings.HasPrefix(upid, "UPID:") {
		l.must(l.Settle(l.t.Context()))
		status := l.doAs(auth, "GET /nodes/"+strings.Split(upid, ":")[1]+"/tasks/"+upid+"/status")
		if status.field("exitstatus") != "OK" {
			l.t.Fatalf("%s: %s", request, status.field("exitstatus"))
		}
	}
	return got
}

func (l *lab) learn(want, got exchange) {
	if text, _ := want.data().(string); strings.HasPrefix(text, "UPID:") || text != "" && want.Path == "/cluster/sdn/lock" {
		l.ours[text], _ = got.data().(string)
	}
	for _, name := range []string{"digest", "ticket"} {
		if want.field(name) != "" {
			l.ours[want.field(name)] = got.field(name)
		}
	}
	if id := got.field("full-tokenid"); id != "" {
		l.secrets[id] = got.field("value")
	}
}

func unescape(path string) string {
	plain, _ := url.PathUnescape(path)
	return plain
}

func (l *lab) translate(text string) string {
	if text == "SECRET" {
		return l.Password()
	}
	if ours, ok := l.ours[text]; ok {
		return ours
	}
	return text
}

func (l *lab) authorize(req *http.Request, auth string) {
	words := strings.Fields(auth)
	token := func(text string) { req.Header.Set("Authorization", "PVEAPIToken="+text) }
	switch {
	case auth == "none":
	case auth == "token with wrong secret":
		token(labToken + "=wrong")
	case auth == "unknown token id":
		token("root@pam!unknown=" + l.secrets[labToken])
	case words[0] == "malformed":
		token(labToken)
	case words[0] == "ticket":
		login := l.doAs("none", "POST /access/ticket", "username=root@pam", "password="+l.Password())
		req.AddCookie(&http.Cookie{Name: "PVEAuthCookie", Value: url.QueryEscape(login.field("ticket"))})
		if words[1] != "without" {
			req.Header.Set("CSRFPreventionToken", login.field("CSRFPreventionToken"))
		}
	default:
		token(words[1] + "=" + l.secrets[words[1]])
	}
}

// fileOf returns a stand-in for a recorded file.
func fileOf(name string, size int) []byte {
	data := make([]byte, size)
	if strings.HasSuffix(name, ".qcow2") {
		copy(data, simtest.QCOW2(16<<20))
	}
	return data
}

func (l *lab) multipartBody(e exchange) (body []byte, contentType string) {
	var name string
	var size int
	_, err := fmt.Sscanf(strings.Replace(e.param("filename"), ",", "", 1), "<file %s %d bytes>", &name, &size)
	l.must(err)
	order := []string{"content", "checksum-algorithm", "checksum"}
	if e.Note == "checksum part before algorithm part" {
		order[1], order[2] = order[2], order[1]
	}
	var out bytes.Buffer
	parts := multipart.NewWriter(&out)
	for _, field := range order {
		if e.Params[field] != nil {
			l.must(parts.WriteField(field, l.translate(e.param(field))))
		}
	}
	file, err := parts.CreateFormFile("filename", name)
	l.must(err)
	_, err = file.Write(fileOf(name, size))
	l.must(err)
	l.must(parts.Close())
	return out.Bytes(), parts.FormDataContentType()
}

func (l *lab) send(e exchange) exchange {
	l.t.Helper()
	segments := strings.Split(e.Path, "/")
	for i, segment := range segments {
		segments[i] = url.PathEscape(l.translate(unescape(segment)))
	}
	form := url.Values{}
	for name := range e.Params {
		var list []string
		if json.Unmarshal(e.Params[name], &list) != nil {
			list = []string{l.translate(e.param(name))}
		}
		form[name] = list
	}
	address := "http://" + e.Via + "/api2/json" + strings.Join(segments, "/")
	body, contentType := []byte(form.Encode()), "application/x-www-form-urlencoded"
	switch {
	case e.Encoding == "multipart":
		body, contentType = l.multipartBody(e)
	case e.Encoding == "json":
		body, _ = json.Marshal(e.Params)
		contentType = "application/json"
	case e.Method == http.MethodGet || e.Method == http.MethodDelete:
		address, body = address+"?"+string(body), nil
	}
	ctx, cancel := context.WithTimeout(l.t.Context(), time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, e.Method, address, bytes.NewReader(body))
	l.must(err)
	if e.Note == "chunked transfer encoding" {
		req.ContentLength = -1
	}
	req.Header.Set("Content-Type", contentType)
	l.authorize(req, e.Auth)
	resp, err := l.client.Do(req)
	l.must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	l.must(err)
	got := exchange{Status: resp.StatusCode, Reason: resp.Status[len("200 "):]}
	if json.Unmarshal(text, &got.Body) != nil {
		got.Body = string(text)
	}
	return got
}
