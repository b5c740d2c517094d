//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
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

const differentialCases = "testdata/differential"

// upstream is a release of a provider that guestform stands in for.
type upstream struct {
	// folder has its cases, and in upper case ends the name of the variable with its path.
	folder, source, release string
	// proxmox is the version to simulate.
	proxmox int
}

// TestProxmoxDifferential applies the same files with an upstream provider and with guestform.
// The two must make the same things, and each must plan no change for the other's state.
func TestProxmoxDifferential(t *testing.T) {
	for _, u := range []upstream{
		{"bpg", "bpg/proxmox", "0.111.1", 9},
		{"telmate2", "telmate/proxmox", "2.9.14", 8},
		{"telmate3", "telmate/proxmox", "3.0.2-rc09", 9},
	} {
		t.Run(u.folder, func(t *testing.T) {
			variable := "GUESTFORM_TEST_UPSTREAM_" + strings.ToUpper(u.folder)
			if os.Getenv(variable) == "" {
				t.Skipf("%s is not the path of a binary of %s %s", variable, u.source, u.release)
			}
			t.Parallel()
			for _, file := range must(filepath.Glob(filepath.Join(differentialCases, u.folder, "*.tf"))) {
				t.Run(strings.TrimSuffix(filepath.Base(file), ".tf"), func(t *testing.T) {
					if filepath.Base(file) == "ssh.tf" && (os.Getenv(realClusterURL) == "" || os.Getenv("PROXMOX_VE_SSH_USERNAME") == "") {
						t.Skip("this needs a real cluster, and a login to its nodes in the PROXMOX_VE_SSH_ variables")
					}
					t.Parallel()
					d := newDifferential(t, u)
					d.file("main.tf", string(must(os.ReadFile(file))))
					d.install(u, must(filepath.Abs(os.Getenv(variable))))
					d.compare(deliberateDifferences(filepath.Join(differentialCases, u.folder, "differences.txt")))
				})
			}
		})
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

func newDifferential(t *testing.T, u upstream) *differential {
	d := &differential{template: 700_000 + idsPerCase*rand.IntN(10_000)}
	if os.Getenv(realClusterURL) == "" {
		d.storages = []string{"local", "shared"}
		d.cluster = dialectProject(t, "tofu", sim.Options{Version: u.proxmox, Storages: []sim.Storage{{Name: "local"}, {Name: "shared", Type: sim.NFS}}})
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

// install has the plain engine install the upstream binary, from a mirror that has nothing else.
func (d *differential) install(u upstream, binary string) {
	d.t.Helper()
	d.mirrorScript(u.source, u.release, fmt.Sprintf("exec '%s'", binary))
	d.file("versions.tf", fmt.Sprintf("terraform {\n  required_providers {\n    proxmox = { source = %q, version = %q }\n  }\n}\n", u.source, u.release))
	d.exec(d.engine, "init").exits(0)
}

// compare lets each provider make the resources and edit them, and the other destroy them.
func (d *differential) compare(deliberate patterns) {
	type side struct{ name, program string }
	sides := []side{{"upstream", d.engine}, {"guestform", d.binary}}
	var upstreams []facts
	for turn, maker := range sides {
		other := sides[1-turn]
		for step, edited := range []string{"-var=edited=false", "-var=edited=true"} {
			when := []string{"made", "edited"}[step]
			d.exec(maker.program, "apply", "-auto-approve", edited).exits(0)
			if seen := d.facts(); turn == 0 {
				upstreams = append(upstreams, seen)
			} else if lines := deliberate.remove(seen.differences(upstreams[step])); len(lines) > 0 {
				d.t.Errorf("once %s, these differ (upstream | guestform):\n%s", when, strings.Join(lines, "\n"))
			}
			if r := d.exec(other.program, "plan", "-detailed-exitcode", edited); r.code != 0 {
				own := d.exec(maker.program, "plan", "-detailed-exitcode", edited)
				d.t.Errorf("%s's plan for what %s has %s is not empty (the maker's own exits %d):\n%s", other.name, maker.name, when, own.code, r.all)
			}
		}
		if d.upstreamIsStuck {
			other = sides[1]
		}
		d.exec(other.program, "destroy", "-auto-approve", "-var=edited=true").exits(0)
		if left := d.guests(); len(left) != 1 {
			d.t.Fatalf("%s's destroy has left more than the template: %v", other.name, left)
		}
	}
}

// guests returns those with one of the test's ids.
func (d *differential) guests() []api.Object {
	d.t.Helper()
	return slices.DeleteFunc(d.list("/cluster/resources", api.Params{"type": "vm"}), func(g api.Object) bool {
		return int(g.Int("vmid"))/idsPerCase != d.template/idsPerCase
	})
}
