//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func TestProxmoxDifferential(t *testing.T) {
	for version, peers := range map[int][]upstream{
		8: {{"telmate2", "telmate/proxmox", "2.9.14"}},
		9: {{"bpg", "bpg/proxmox", "0.111.1"}, {"telmate3", "telmate/proxmox", "3.0.2-rc09"}},
	} {
		for _, u := range peers {
			u.eachCase(t, func(t *testing.T, name string) contest {
				if name == "ssh" && (os.Getenv(realClusterURL) == "" || os.Getenv("PROXMOX_VE_SSH_USERNAME") == "") {
					t.Skip("this needs a real cluster, and a login to its nodes in the PROXMOX_VE_SSH_ variables")
				}
				d := newDifferential(t, u, version)
				return contest{d.project, d.facts, d.leftovers, d.upstreamIsStuck}
			})
		}
	}
}

// differential is a project that both providers take turns with, so that names and ids are the same.
type differential struct {
	*cluster
	storages []string
	// authority is the file of the certificate that signs the cluster's.
	authority string
	// template is the first of the ids that belong to the test.
	template int
	// upstreamIsStuck says that it cannot destroy these guests, whoever has made them.
	upstreamIsStuck bool
}

const idsPerCase = 10

func newDifferential(t *testing.T, u upstream, version int) *differential {
	d := &differential{template: 700_000 + idsPerCase*rand.IntN(10_000)}
	if os.Getenv(realClusterURL) == "" {
		d.storages = []string{"local", "shared"}
		d.cluster = dialectProject(t, "tofu", sim.Options{Version: version, Storages: []sim.Storage{{Name: "local"}, {Name: "shared", Type: sim.NFS}}})
		d.archive, d.authority = "shared:vztmpl/debian-12.tar.gz", d.sim.CAFile
		d.putFile(d.nodes[0], d.archive, []byte("\x1f\x8b"))
	} else {
		d.joinRealCluster(t)
	}
	if len(d.guests()) > 0 {
		t.Fatalf("the cluster has a guest among the ids from %d: run the test again", d.template)
	}
	if u.folder == "telmate2" {
		d.giveMemoryAsNumber()
		d.upstreamIsStuck = d.sim == nil // it fails to stop a container that is stopped
	}
	d.makeSource()
	d.file("variables.tf", string(must(os.ReadFile(filepath.Join(differentialCases, "variables.tf")))))
	d.file("terraform.tfvars", fmt.Sprintf("name = %q\nid = %d\nnode = %q\nown = %q\nshared = %q\narchive = %q\nimage = %q\nrunning = %t\n",
		strings.TrimSuffix(d.prefix, "-"), d.template, d.nodes[0], d.storages[0], d.storages[1], d.archive, d.serveImage(), d.sim != nil))
	d.file("tools.iso", "tools")
	return d
}

func (d *differential) joinRealCluster(t *testing.T) {
	endpoint, token, authority := os.Getenv(realClusterURL), os.Getenv("GUESTFORM_TEST_PVE_TOKEN"), os.Getenv("GUESTFORM_TEST_PVE_CA_FILE")
	d.storages = strings.Split(os.Getenv("GUESTFORM_TEST_PVE_STORAGES"), ",")
	archive := os.Getenv("GUESTFORM_TEST_PVE_CONTAINER")
	if len(d.storages) != 2 || authority == "" || archive == "" {
		t.Skip("this needs GUESTFORM_TEST_PVE_STORAGES, GUESTFORM_TEST_PVE_CA_FILE and GUESTFORM_TEST_PVE_CONTAINER")
	}
	d.cluster = newCluster(t, "tofu", api.Config{Endpoints: []string{endpoint}, Token: token, CAFile: authority})
	d.archive, d.authority = archive, authority
	d.leadDialectsTo(endpoint, token, authority)
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "PROXMOX_VE_SSH_") {
			d.env = append(d.env, variable)
		}
	}
}

// giveMemoryAsNumber puts a proxy before the cluster that spells a VM's memory as Proxmox did
// until 8.0. Telmate 2 crashes on the string that it has been since.
func (d *differential) giveMemoryAsNumber() {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(d.admin.URL())))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(d.authority)))
	proxy.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	memory := regexp.MustCompile(`"memory":"(\d+)"`)
	proxy.ModifyResponse = func(r *http.Response) error {
		body, err := io.ReadAll(r.Body)
		_ = r.Body.Close()
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(memory.ReplaceAll(body, []byte(`"memory":$1`)))), -1
		r.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		proxy.ServeHTTP(w, r)
	}))
	d.t.Cleanup(server.Close)
	d.env = append(d.env, "PM_API_URL="+server.URL+"/api2/json", "PM_TLS_INSECURE=true")
}

// makeSource makes the template that the cases clone.
func (d *differential) makeSource() {
	d.t.Helper()
	vms, id, storage := "/nodes/"+d.nodes[0]+"/qemu", strconv.Itoa(d.template), d.storages[1]
	err := d.admin.Run(d.t.Context(), http.MethodPost, vms, api.Params{
		"vmid": id, "name": d.prefix + "template", "scsi0": storage + ":1,format=qcow2", "ide2": storage + ":cloudinit", "net0": "virtio,bridge=vmbr0",
		"boot": "order=scsi0", "ostype": "l26", "scsihw": "virtio-scsi-single", "serial0": "socket", "vga": "serial0", "agent": "1", "memory": "768", "cores": "2",
	})
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() {
		if d.sim != nil {
			return
		}
		if d.t.Failed() {
			d.try("destroy", "-auto-approve")
		}
		if err := d.admin.Run(context.Background(), http.MethodDelete, vms+"/"+id, nil); err != nil {
			d.t.Errorf("guests named %s* are left on the cluster: %v", d.prefix, err)
		}
	})
	if err := d.admin.Run(d.t.Context(), http.MethodPost, vms+"/"+id+"/template", nil); err != nil {
		d.t.Fatal(err)
	}
	// Telmate looks for it in a list that lags.
	eventually(d.t, "the template's name", d.prefix+"template", func() string { return d.guests()[0]["name"] })
}

// serveImage returns a URL of the blank image, at the address by which the cluster is reached.
func (d *differential) serveImage() string {
	route := must(net.Dial("tcp", must(url.Parse(d.admin.URL())).Host))
	host, _, _ := net.SplitHostPort(route.LocalAddr().String())
	_ = route.Close()
	listener := must(net.Listen("tcp", net.JoinHostPort(host, "0")))
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, d.image) })}}
	server.Start()
	d.t.Cleanup(server.Close)
	d.env = append(d.env, "GUESTFORM_OFFLINE=")
	return server.URL + "/blank.qcow2"
}

func (d *differential) leftovers() (names []string) {
	for _, g := range d.guests() {
		if int(g.Int("vmid")) != d.template {
			names = append(names, g["id"])
		}
	}
	return names
}

// guests returns those with one of the test's ids.
func (d *differential) guests() []api.Object {
	d.t.Helper()
	return slices.DeleteFunc(d.list("/cluster/resources", api.Params{"type": "vm"}), func(g api.Object) bool {
		return int(g.Int("vmid"))/idsPerCase != d.template/idsPerCase
	})
}

func (d *differential) facts() facts {
	d.t.Helper()
	f := facts{}
	for name, attributes := range d.attributesByName() {
		f.addTree("state "+name, attributes)
	}
	if d.sim != nil {
		d.sim.RefreshStats()
	}
	for _, g := range d.guests() {
		name, path := fmt.Sprint("guest ", int(g.Int("vmid"))-d.template, " "), "/nodes/"+g["node"]+"/"+g["id"]
		f[name+"node"], f[name+"pool"] = g["node"], g["pool"]
		f[name+"status"] = must(api.Get[api.Object](d.t.Context(), d.admin, path+"/status/current", nil))["status"]
		for key, value := range must(api.Get[api.Object](d.t.Context(), d.admin, path+"/config", nil)) {
			f.addOptions(name+key, value)
		}
	}
	// Of the other things, those count that have the test's name or one of its ids.
	ours := regexp.MustCompile(fmt.Sprintf(`%s|\b%d\d\b`, strings.TrimSuffix(d.prefix, "-"), d.template/idsPerCase))
	for path, key := range map[string]string{
		"/pools": "poolid", "/access/roles": "roleid", "/access/users": "userid", "/access/acl": "path", "/cluster/ha/resources": "sid",
		"/nodes/" + d.nodes[0] + "/storage/" + d.storages[0] + "/content": "volid", "/nodes/" + d.nodes[0] + "/storage/" + d.storages[1] + "/content": "volid",
	} {
		for _, entry := range d.list(path, map[string]api.Params{"/access/users": {"full": "1"}}[path]) {
			if id := entry[key] + entry["ugid"]; ours.MatchString(id) {
				for name, value := range entry {
					var tree any
					if json.Unmarshal([]byte(value), &tree) != nil {
						tree = value
					}
					f.addTree(key+" "+id+" "+name, tree)
				}
			}
		}
	}
	// These are random, or follow the clock or the load.
	volatile := regexp.MustCompile(`[ .](digest|ctime|used|uptime|cpu_utilization|memory_available|memory_used|space_available|space_used|space_used_fraction)(\.\d+)?$`)
	random := regexp.MustCompile(`(?i)BC:24:11[0-9A-F:]{9}|[0-9a-f]{8}-[0-9a-f-]{27}|fe80::[0-9a-f:]+`)
	for name, value := range f {
		if f[name] = random.ReplaceAllString(value, "RANDOM"); volatile.MatchString(name) {
			delete(f, name)
		}
	}
	return f
}

// addOptions adds a value of a guest's configuration, option by option if it has any.
func (f facts) addOptions(name, value string) {
	if !strings.Contains(value, "=") {
		f[name] = value
		return
	}
	for option := range strings.SplitSeq(value, ",") {
		if key, text, named := strings.Cut(option, "="); named {
			f[name+"."+key] = text
		} else {
			f[name] = option
		}
	}
}
