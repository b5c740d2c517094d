package sim

import (
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// trait says which faults an endpoint is open to, and where it is served.
type trait int

const (
	forks trait = 1 << iota
	locks
	allocates
	// anyNode endpoints are served by the node that is asked, whichever their path names.
	anyNode
)

type (
	handler func(*call) (reply, error)
	// guard is the permission check that comes before anything else.
	guard func(*call) error
)

type route struct {
	method   string
	segments []string
	params   param.Set
	guard    guard
	handle   handler
	traits   trait
}

type router struct {
	version int
	routes  []route
}

// add declares an endpoint. See param.Declare for words.
func (t *router) add(pattern, words string, g guard, h handler, traits ...trait) {
	method, path, _ := strings.Cut(pattern, " ")
	rt := route{method: method, segments: strings.Split(path, "/"), params: param.Declare(t.version, words), guard: g, handle: h}
	for _, one := range traits {
		rt.traits |= one
	}
	t.routes = append(t.routes, rt)
}

func declareRoutes(version int) []route {
	t := &router{version: version}
	t.addAccess()
	t.addPools()
	t.addCluster()
	t.addTasks()
	t.addStorage()
	t.addTransfers()
	t.addGuests(vm)
	t.addGuests(container)
	t.addVMs()
	t.addAgent()
	t.addContainers()
	t.addHA()
	t.addSDN()
	t.addFirewall()
	return t.routes
}

func (c *Cluster) findRoute(method, path string) (*route, map[string]string) {
	segments := strings.Split(path, "/")
	for i := range c.routes {
		if rt := &c.routes[i]; rt.method == method {
			if args, ok := rt.match(segments); ok {
				return rt, args
			}
		}
	}
	return nil, nil
}

func (rt *route) match(segments []string) (map[string]string, bool) {
	last := len(rt.segments) - 1
	// A volume id or a network may hold slashes.
	if len(segments) <= last || len(segments) > last+1 && rt.segments[last] != "{volume}" && rt.segments[last] != "{cidr}" {
		return nil, false
	}
	args := map[string]string{}
	for i, want := range rt.segments {
		got := segments[i]
		if i == last {
			got = strings.Join(segments[i:], "/")
		}
		if strings.HasPrefix(want, "{") {
			args[strings.Trim(want, "{}")] = got
		} else if want != got {
			return nil, false
		}
	}
	return args, true
}

// Endpoint returns the endpoint that serves a request, such as
// "GET /nodes/{node}/qemu", or "" if the simulator lacks it.
func (c *Cluster) Endpoint(method, path string) string {
	rt, _ := c.findRoute(method, path)
	if rt == nil {
		return ""
	}
	return rt.String()
}

func (rt *route) String() string { return rt.method + " " + strings.Join(rt.segments, "/") }

// expand fills in the one {parameter} that an ACL path may end with.
func (r *call) expand(path string) string {
	prefix, name, found := strings.Cut(path, "{")
	if !found {
		return path
	}
	return prefix + r.value(strings.TrimSuffix(name, "}"))
}

// need asks for one of the privileges on path.
func need(path string, privileges ...string) guard {
	return func(r *call) error { return r.require(r.expand(path), privileges...) }
}

func needOnGuest(privileges ...string) guard { return need("/vms/{vmid}", privileges...) }
