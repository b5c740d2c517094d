//go:build linux

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

// hosting is examples/client-vpc on libvirt containers, with real Ansible.
type hosting struct {
	*project
	daemon *testbed.Daemon
	image  string
	// printed is all that the runs of the playbook have shown.
	printed strings.Builder
}

// tenant is a client of the hosting company.
type tenant struct {
	name    string
	id, php int
}

const hostingSpace = "10.78"

func (c tenant) address(host int) string { return fmt.Sprintf("%s.%d.%d", hostingSpace, c.id, host) }
func (c tenant) balancer() string        { return c.address(10) }
func (c tenant) primary() string         { return c.address(21) }
func (c tenant) replica() string         { return c.address(22) }

func (c tenant) phpServers() (names []string) {
	for n := 1; n <= c.php; n++ {
		names = append(names, fmt.Sprintf("%s-php-%d", c.name, n))
	}
	return names
}

// setClients writes the example's variables.
func setClients(p *project, settings string, clients ...tenant) {
	p.t.Helper()
	text := settings + "\naddress_space = \"" + hostingSpace + ".0.0/16\"\nclients = {\n"
	for _, c := range clients {
		text += fmt.Sprintf("  %s = { id = %d, php_count = %d }\n", c.name, c.id, c.php)
	}
	p.file("terraform.tfvars", text+"}\n")
}

func newHosting(t *testing.T) *hosting {
	t.Helper()
	daemon := testbed.Start(t, testbed.WithContainers())
	testbed.Need(t, "ansible-playbook")
	h := &hosting{project: newProject(t, "tofu", daemon.URI), daemon: daemon, image: testbed.StackImage(t)}
	testbed.CopyExample(t, "client-vpc", h.dir)
	// As talkative as someone who debugs would have it, which must still show no secret.
	h.env = append(h.env, "ANSIBLE_VERBOSITY=3", "ANSIBLE_DIFF_ALWAYS=1")
	return h
}

// set uses routed networks, so that the host forwards between clients whatever isolation lets through.
func (h *hosting) set(settings string, clients ...tenant) {
	h.t.Helper()
	setClients(h.project, fmt.Sprintf("mode = \"routed\"\nimage = %q\n%s", h.image, settings), clients...)
}

// tryUp runs the example's one command.
func (h *hosting) tryUp(args ...string) result {
	h.t.Helper()
	r := h.try(append([]string{"apply", "-auto-approve", "-playbook", "site.yml"}, args...)...)
	h.printed.WriteString(r.all)
	// A failure is hard to find among the lines about SSH.
	r.all = regexp.MustCompile(`(?m)^(<.*>|Using module|Pipelining|task path|redirecting).*\n`).ReplaceAllString(r.all, "")
	return r
}

func (h *hosting) up(args ...string) result { h.t.Helper(); return h.tryUp(args...).exits(0) }

// changedHosts reads Ansible's recap, which must have this many hosts.
func (r result) changedHosts(hosts int) string {
	r.t.Helper()
	rows := regexp.MustCompile(`(?m)^(\S+) +: ok=\d+ +changed=(\d+) +unreachable=0 +failed=0 `).FindAllStringSubmatch(r.all, -1)
	equal(r.t, "hosts in the recap", len(rows), hosts)
	var changed []string
	for _, row := range rows {
		if row[2] != "0" {
			changed = append(changed, row[1])
		}
	}
	return strings.Join(changed, " ")
}

func (h *hosting) tryOn(machine, command string) result {
	h.t.Helper()
	return h.try("ssh", machine, "--", command)
}

func (h *hosting) on(machine, command string) string {
	h.t.Helper()
	return strings.TrimSpace(h.tryOn(machine, command).exits(0).stdout)
}

// sql runs statements, which have no single quote, as the database's administrator.
func (h *hosting) sql(machine, statements string) string {
	h.t.Helper()
	return h.on(machine, "mariadb -BN -e '"+statements+"'")
}

// reaches returns those of the targets, each "address/port", that accept a connection from the machine.
func (h *hosting) reaches(machine string, targets ...string) string {
	h.t.Helper()
	const probe = `for target in %s; do timeout 5 bash -c "</dev/tcp/$target" 2>/dev/null && echo $target & done; wait`
	return sortedWords(h.on(machine, fmt.Sprintf(probe, strings.Join(targets, " "))))
}

func sortedWords(text ...string) string {
	return strings.Join(slices.Sorted(strings.FieldsSeq(strings.Join(text, " "))), " ")
}

func (h *hosting) containers() string {
	h.t.Helper()
	return sortedWords(h.daemon.ContainerVirsh(h.t, "list", "--all", "--name"))
}

// page is the placeholder's answer.
type page struct {
	Server   string         `json:"server"`
	ReadFrom string         `json:"read_from"`
	Visits   map[string]int `json:"visits"`
}

// browser returns a function that visits the client's site. It trusts that client's certificate alone.
func (h *hosting) browser(c tenant) func() (page, error) {
	h.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(h.dir, "secrets", c.name, "tls.crt"))))
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	return func() (p page, err error) {
		// Plain HTTP is sent on to HTTPS.
		response, err := client.Get("http://" + c.balancer() + "/")
		if err != nil {
			return p, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return p, err
		} else if response.StatusCode != http.StatusOK || response.TLS == nil {
			return p, fmt.Errorf("%s answered %s: %s", response.Request.URL, response.Status, body)
		}
		return p, json.Unmarshal(body, &p)
	}
}

// serves checks that HTTPS requests reach exactly these PHP servers, each of which writes to the
// primary, and that the replica then has what they wrote.
func (h *hosting) serves(c tenant, servers ...string) {
	h.t.Helper()
	visit, seen := h.browser(c), map[string]bool{}
	var last page
	next := func() {
		var err error
		if last, err = visit(); err != nil {
			h.t.Fatal(err)
		}
		seen[last.Server] = true
	}
	next()
	before := last.Visits
	for range 2 * c.php {
		next()
	}
	equal(h.t, "the PHP servers that answered", sortedWords(slices.Collect(maps.Keys(seen))...), sortedWords(servers...))
	equal(h.t, "the database that the page reads", last.ReadFrom, c.name+"-db-2")
	h.until("the replica has every server's new visits", func() bool {
		next()
		return !slices.ContainsFunc(servers, func(name string) bool { return last.Visits[name] <= before[name] })
	})
}

func (h *hosting) until(what string, holds func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("waited a minute until %s", what)
		}
	}
}

// whileServing runs change, during which no visit to the client's site may fail.
func (h *hosting) whileServing(c tenant, change func()) {
	h.t.Helper()
	visit, stop, failure := h.browser(c), make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			_, err := visit()
			select {
			case <-stop:
			case <-time.After(400 * time.Millisecond):
				if err == nil {
					continue
				}
			}
			failure <- err
			return
		}
	}()
	func() { defer close(stop); change() }()
	if err := <-failure; err != nil {
		h.t.Fatalf("a visit failed meanwhile: %v", err)
	}
}

// secrets returns the client's two passwords and a line of its key, and checks that only their owner can read them.
func (h *hosting) secrets(c tenant) (secrets []string) {
	h.t.Helper()
	for name, line := range map[string]int{"database.password": 0, "replication.password": 0, "tls.key": 2} {
		path := filepath.Join(h.dir, "secrets", c.name, name)
		equal(h.t, "the mode of "+name, must(os.Stat(path)).Mode().Perm(), 0o600)
		secret := strings.Split(string(must(os.ReadFile(path))), "\n")[line]
		if len(secret) < 32 {
			h.t.Fatalf("%s is too short", name)
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

// keepsSecret looks for the secrets in Ansible's output, the state and the project's other files, in
// what git would commit, and in the logs of these machines.
func (h *hosting) keepsSecret(secrets []string, machines ...string) {
	h.t.Helper()
	result{t: h.t, all: h.printed.String()}.says("ESTABLISH SSH CONNECTION", "+++ after")
	places := map[string]string{"the output": h.printed.String()}
	for _, machine := range machines {
		places["the logs of "+machine] = h.on(machine, `journalctl --all; find /var/log /var/lib/mysql -type f \( -name "*.log" -o -name "binlog.*" -o -name "relay.*" \) -exec cat {} +; true`)
		result{t: h.t, all: places["the logs of "+machine]}.says("systemd[1]")
	}
	if err := filepath.WalkDir(h.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && !strings.HasPrefix(path, filepath.Join(h.dir, "secrets")) {
			places[path] = string(must(os.ReadFile(path)))
		}
		return err
	}); err != nil {
		h.t.Fatal(err)
	}
	for place, text := range places {
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }) {
			h.t.Errorf("a secret is in %s", place)
		}
	}
	git := testbed.Need(h.t, "git")
	h.exec(git, "init", "--quiet").exits(0)
	h.exec(git, "status", "--porcelain", "--untracked-files=all").exits(0).says("site.yml").omits("secrets/", "tfstate", ".guestform/")
}
