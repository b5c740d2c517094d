package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	apiRoot   = "/api2/json"
	bodyLimit = 512 << 10
)

// reply is what goes into the data member of a response, and object one JSON
// object in it.
type (
	reply  = any
	object = map[string]reply
)

// Request is a request that a node received.
type Request struct {
	// Node received it, and User is the user or token that it proved to be from.
	Node, User string
	// Path is decoded and has no /api2/json in front.
	Method, Path string
	// Params holds the query and the body. An upload's file is given by name.
	Params map[string]string
	// Status is 0 if the connection was dropped.
	Status int
	// Fault is the fault that a Rule chose for it, if any.
	Fault Fault
}

// call is one request, or the task that it started.
type call struct {
	*Cluster
	// via received the request, and node is the one that it is about.
	via, node *node
	who       string
	// p holds the parameters, and args those from the path.
	p, args map[string]string
	file    *blob
	fault   Fault
	task    *task
	// total is sent beside the data of a paged list.
	total *int
	// changes is sent beside a node's interfaces if some are staged.
	changes string
	// upgrade takes over the connection in place of a reply.
	upgrade http.HandlerFunc
}

func (r *call) has(name string) bool { _, ok := r.p[name]; return ok }
func (r *call) on(name string) bool  { return r.p[name] == "1" }
func (r *call) vmid() int            { return atoi(r.value("vmid")) }

// value returns a parameter of the path or of the request.
func (r *call) value(name string) string {
	if v, ok := r.args[name]; ok {
		return v
	}
	return r.p[name]
}

func (r *call) number(name string, otherwise int) int {
	if !r.has(name) {
		return otherwise
	}
	return atoi(r.p[name])
}

// atoi reads a number that was validated, or gives 0.
func atoi(text string) int { n, _ := strconv.Atoi(text); return n }

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Handler returns the API of a node, or nil if there is no such node. Serve it
// over HTTP/1.1: only there can it put errors in the status line.
func (c *Cluster) Handler(nodeName string) http.Handler {
	via := c.findNode(nodeName)
	if via == nil {
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r := &call{Cluster: c, via: via, node: via, p: map[string]string{}}
		path := strings.TrimSuffix(strings.TrimPrefix(req.URL.Path, apiRoot), "/")
		malformed := r.readParams(req)
		seen := Request{Node: via.Name, Method: req.Method, Path: path, Params: maps.Clone(r.p), Status: http.StatusOK}
		body, err := r.answer(req, path, malformed, &seen)
		if errors.Is(err, errDropped) {
			seen.Status = 0
		} else if err != nil {
			seen.Status = asFailure(err).code
		}
		if c.opts.Observe != nil {
			c.opts.Observe(seen)
		}
		if err != nil {
			writeError(w, err)
			return
		}
		if r.upgrade != nil {
			r.upgrade(w, req)
			return
		}
		w.Header().Set("Content-Type", "application/json;charset=UTF-8")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body) // the client may be gone
	})
}

func (r *call) answer(req *http.Request, path string, malformed error, seen *Request) ([]byte, error) {
	r.enter()
	defer r.leave()
	if r.latency > 0 {
		if _, err := r.await(nil, r.latency); err != nil {
			return nil, errDropped
		}
	}
	if r.via.state == Dead || r.via.state == ProxyDown {
		return nil, errDropped
	}
	if malformed != nil {
		return nil, malformed
	}
	data, err := r.dispatch(req, path, seen)
	if err != nil {
		if asFailure(err).code == http.StatusUnauthorized {
			_ = r.pause(refusalDelay) // an interruption only shortens the delay
		}
		return nil, err
	}
	body := object{"data": data}
	if r.total != nil {
		body["total"] = *r.total
	}
	if r.changes != "" {
		body["changes"] = r.changes
	}
	return json.Marshal(body)
}

func (r *call) dispatch(req *http.Request, path string, seen *Request) (reply, error) {
	if !strings.HasPrefix(req.URL.Path, apiRoot+"/") {
		return nil, bare(http.StatusInternalServerError, "no such file '"+req.URL.EscapedPath()+"'")
	}
	if path != "/access/ticket" {
		if err := r.authenticate(req); err != nil {
			return nil, err
		}
	}
	seen.User = r.who
	var rt *route
	if rt, r.args = r.findRoute(req.Method, path); rt == nil {
		return nil, &failure{code: http.StatusNotImplemented, message: fmt.Sprintf("Method '%s %s' not implemented", req.Method, path)}
	}
	// A parameter of the path may be given again.
	for name, value := range r.args {
		if r.has(name) && r.p[name] != value {
			return nil, badParams(map[string]string{name: "duplicate parameter (already defined in URI) with conflicting values!"})
		}
		delete(r.p, name)
	}
	if rt.guard != nil {
		if err := rt.guard(r); err != nil {
			return nil, err
		}
	}
	if err := r.reach(rt); err != nil {
		return nil, err
	}
	if faults := rt.params.Check(r.p); len(faults) > 0 {
		return nil, badParams(faults)
	}
	if err := r.serve(rt); err != nil {
		return nil, errDropped
	}
	r.fault = r.chooseFault(rt, req.Method+" "+path)
	seen.Fault = r.fault
	return r.runWithFault(rt)
}

// reach finds the node that the request is about and checks the way there.
func (r *call) reach(rt *route) error {
	if name, ok := r.args["node"]; ok && name != "localhost" && rt.traits&anyNode == 0 {
		if r.node = r.findNode(name); r.node == nil {
			return die("hostname lookup '%s' failed - failed to get address info for: %[1]s: Temporary failure in name resolution", name)
		}
	}
	if s := r.node.state; s == Dead || s == ProxyDown || s == DaemonDown && rt.method != http.MethodGet {
		return errUnreachable()
	}
	return nil
}

func (r *call) readParams(req *http.Request) error {
	// A reply sent before the body is read could be lost in a reset.
	defer func() { _, _ = io.Copy(io.Discard, req.Body) }()
	r.addForm(req.URL.RawQuery)
	media, attributes, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	switch {
	case req.ContentLength < 0:
		return unsupported("chunked transfer encoding not supported")
	case req.ContentLength == 0:
		return nil
	case req.Method != http.MethodPost && req.Method != http.MethodPut:
		return unsupported("Unexpected content for method '" + req.Method + "'")
	case media == "multipart/form-data":
		return r.readUpload(req.Body, attributes["boundary"])
	case req.ContentLength > bodyLimit:
		return unsupported("for data too large")
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return errDropped
	}
	if media == "application/json" {
		return r.addJSON(body)
	}
	r.addForm(string(body))
	return nil
}

// addForm reads a form. As in Proxmox, a NUL joins the values of a repeated name.
func (r *call) addForm(text string) {
	values, _ := url.ParseQuery(text) // what cannot be decoded counts as not sent
	for name, list := range values {
		r.p[name] = strings.Join(list, "\x00")
	}
}

func (r *call) addJSON(body []byte) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(body, &members); err != nil {
		return bare(http.StatusInternalServerError, "malformed JSON string")
	}
	for name, raw := range members {
		switch text := string(raw); text {
		case "null":
		case "true", "false":
			r.p[name] = strconv.Itoa(bit(text == "true"))
		default:
			var list []string
			if json.Unmarshal(raw, &list) == nil {
				text = strings.Join(list, "\x00")
			}
			_ = json.Unmarshal(raw, &text) // a number stays as it is written
			r.p[name] = text
		}
	}
	return nil
}

// writeError sends the first line of the message as the status line's reason,
// which net/http cannot do, and closes the connection, as Proxmox does.
func writeError(w http.ResponseWriter, err error) {
	if errors.Is(err, errDropped) {
		panic(http.ErrAbortHandler)
	}
	f := asFailure(err)
	body, header := []byte(f.body), w.Header()
	if !f.bare {
		content := object{"data": nil, "message": f.message}
		if f.fields != nil {
			content["errors"] = f.fields
		}
		body, _ = json.Marshal(content) // strings cannot fail
		header.Set("Content-Type", "application/json;charset=UTF-8")
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		w.WriteHeader(f.code)
		_, _ = w.Write(body)
		return
	}
	defer conn.Close()
	reason, _, _ := strings.Cut(strings.ReplaceAll(f.message, "\r", "\n"), "\n")
	header.Set("Connection", "close")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	var out bytes.Buffer
	fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", f.code, reason)
	_ = header.Write(&out)
	out.WriteString("\r\n")
	out.Write(body)
	_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = out.WriteTo(conn) // the client may be gone
}
