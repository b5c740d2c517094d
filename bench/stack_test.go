//go:build linux

package bench

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

const (
	phpServers = 3
	site       = "https://10.80.1.10/"
)

// split holds the times of one command, and Ansible's part of each.
type split struct{ total, ours, ansible samples }

func (s split) share() float64 { return s.ours.over(s.total) }

func (s split) row(what string) string {
	return fmt.Sprintf("| %s | %s | %s | %s | %.0f%% |\n", what, s.total, s.ours, s.ansible, 100*s.share())
}

// stack is a fresh copy of examples/client-vpc, with a libvirt daemon, a home and caches of its own.
type stack struct {
	*project
	daemon *testbed.Daemon
}

func newStack(b *testing.B, image string) stack {
	b.Helper()
	daemon := testbed.Start(b, testbed.WithContainers())
	s := stack{ourProject(b, "GUESTFORM_URL="+daemon.URI), daemon}
	testbed.CopyExample(b, "client-vpc", s.dir)
	s.file("terraform.tfvars", "image = %q\nclients = { acme = { id = 1, php_count = %d } }\n", image, phpServers)
	// This comes first on PATH, and notes when the real one starts and ends.
	stopwatch := fmt.Sprintf("#!/bin/sh\nstart=$(date +%%s%%N)\n%q \"$@\" || exit\necho $(($(date +%%s%%N) - start))ns >~/ansible-time\n", testbed.Need(b, "ansible-playbook"))
	check(b, os.WriteFile(filepath.Join(s.home, "ansible-playbook"), []byte(stopwatch), 0o755))
	return s
}

// up times the example's one command, until every PHP server has answered through HAProxy.
func (s stack) up(into *split) {
	s.b.Helper()
	start := time.Now()
	s.run("apply", "-auto-approve", "-playbook", "site.yml")
	s.visitEveryServer()
	total := time.Since(start)
	noted, err := os.ReadFile(filepath.Join(s.home, "ansible-time"))
	check(s.b, err)
	ansible, err := time.ParseDuration(strings.TrimSpace(string(noted)))
	check(s.b, err)
	into.total, into.ours, into.ansible = append(into.total, total), append(into.ours, total-ansible), append(into.ansible, ansible)
}

func (s stack) visitEveryServer() {
	s.b.Helper()
	certificate, err := os.ReadFile(filepath.Join(s.dir, "secrets", "acme", "tls.crt"))
	check(s.b, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	seen := map[string]bool{}
	for range phpServers {
		response, err := client.Get(site)
		check(s.b, err)
		var page struct{ Server string }
		check(s.b, json.NewDecoder(response.Body).Decode(&page))
		check(s.b, response.Body.Close())
		seen[page.Server] = true
	}
	if len(seen) != phpServers {
		s.b.Fatalf("only these servers answered: %v", seen)
	}
}

// BenchmarkStack measures the time to a serving client, and fails if that misses its targets.
func BenchmarkStack(b *testing.B) {
	machine := hardware(b)
	image := testbed.StackImage(b)
	var first, again split
	for b.Loop() {
		s := newStack(b, image)
		s.up(&first)
		s.up(&again)
		s.run("destroy", "-auto-approve")
		s.daemon.Stop()
	}
	b.ReportMetric(float64(first.total.median()), "ns/op")
	report(b, "stack", "| `apply -playbook site.yml` | Total | guestform | Ansible | guestform's share |\n|---|---|---|---|---|\n"+
		first.row("From nothing to a serving client")+again.row("Again, with nothing to change")+
		fmt.Sprintf("\n%s\n%s, OpenTofu %s, ansible-core %s.",
			conditions(b, machine), libvirtVersion(b), version(b, "tofu", "version"), version(b, "ansible-playbook", "--version")))

	if first.share() >= 0.25 {
		b.Errorf("guestform's part is %.0f%% of the time to a serving client, and must be under a quarter", 100*first.share())
	}
	if first.total.median() >= 2*time.Minute {
		b.Errorf("a serving client takes %s, and must take under two minutes", first.total)
	}
}
