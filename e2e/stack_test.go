//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestStack follows examples/client-vpc through a client's life. Each step builds on the last.
func TestStack(t *testing.T) {
	t.Parallel()
	holdFirewall(t)
	h := newHosting(t)
	acme, other := tenant{name: "acme", id: 1, php: 1}, tenant{name: "north-wind", id: 2, php: 1}

	t.Log("One command brings the client up")
	h.set("", acme)
	h.up()
	h.serves(acme, "acme-php-1")
	h.replicates(acme)
	if !long() {
		h.planIsEmpty()
		h.keepsSecret(h.secrets(acme), "acme-lb", "acme-php-1", "acme-db-1", "acme-db-2")
		return
	}

	t.Log("From one PHP server to three")
	acme.php = 3
	h.grows(acme)

	t.Log("A second run changes nothing")
	equal(t, "hosts that Ansible changed", h.up().says("No changes").changedHosts(6), "")
	h.planIsEmpty()
	h.keepsSecret(h.secrets(acme), "acme-lb", "acme-php-1", "acme-db-1", "acme-db-2")

	t.Log("A second client is kept out")
	alone := h.containers()
	h.set("", acme, other)
	equal(t, "hosts that Ansible changed", h.up().changedHosts(10), "north-wind-db-1 north-wind-db-2 north-wind-lb north-wind-php-1")
	h.serves(other, "north-wind-php-1")
	if slices.ContainsFunc(h.secrets(other), func(secret string) bool { return slices.Contains(h.secrets(acme), secret) }) {
		t.Error("the clients share a secret")
	}
	h.isolates(acme, other)

	t.Log("Destroying one client leaves the other serving")
	h.set("", acme)
	h.whileServing(acme, func() { h.converge() })
	equal(t, "containers", h.containers(), alone)
	equal(t, "networks", h.daemon.Virsh(t, "net-list", "--all", "--name"), "client-acme")
	h.serves(acme, acme.phpServers()...)

	h.survivesUpkeep(acme)
	h.destroy()
	equal(t, "containers", h.containers(), "")
}

// replicates writes a row on the primary and reads it from the replica, which follows by GTID and
// refuses the application's writes.
func (h *hosting) replicates(c tenant) {
	h.t.Helper()
	position := h.sql(c.name+"-db-1", `CREATE TABLE app.notes (note TEXT); INSERT INTO app.notes VALUES ("from the primary"); SELECT @@gtid_binlog_pos`)
	equal(h.t, "the row on the replica", h.sql(c.name+"-db-2", `DO MASTER_GTID_WAIT("`+position+`", 60); SELECT note FROM app.notes`), "from the primary")
	h.tryOn(c.name+"-db-2", "mariadb --vertical -e 'SHOW REPLICA STATUS'").says("Using_Gtid: Slave_Pos")

	write := h.cmd(h.binary, "ssh", c.name+"-db-2", "--", `read -r MYSQL_PWD; export MYSQL_PWD; mariadb -h `+c.replica()+` -u app -e 'DELETE FROM app.notes'`)
	write.Stdin = strings.NewReader(string(must(os.ReadFile(filepath.Join(h.dir, "secrets", c.name, "database.password")))))
	refusal, _ := write.CombinedOutput()
	result{t: h.t, all: string(refusal)}.says("ERROR 1290", "read-only")
}

// grows adds two PHP servers. No other machine or service restarts, and no visit fails.
func (h *hosting) grows(c tenant) {
	h.t.Helper()
	starts := func() (all string) {
		for machine, services := range map[string]string{"lb": "haproxy", "php-1": "nginx 'php*-fpm.service'", "db-1": "mariadb", "db-2": "mariadb"} {
			// systemd gives each start of a unit an id of its own.
			ids := h.on(c.name+"-"+machine, "systemctl show --value --property InvocationID "+services)
			equal(h.t, "running services on "+machine, len(strings.Fields(ids)), len(strings.Fields(services)))
			all += " " + ids + " " + h.daemon.ContainerVirsh(h.t, "domid", c.name+"-"+machine)
		}
		return sortedWords(all)
	}
	before := starts()
	h.set("", c)
	h.whileServing(c, func() {
		r := h.up().says("2 to add, 0 to change, 0 to destroy")
		equal(h.t, "hosts that Ansible changed", r.changedHosts(6), fmt.Sprintf("%[1]s-lb %[1]s-php-2 %[1]s-php-3", c.name))
	})
	equal(h.t, "the starts of machines and services", starts(), before)
	h.serves(c, c.phpServers()...)
}

// isolates shows that the other client reaches only c's site, and that isolation is all that stops it.
func (h *hosting) isolates(c, other tenant) {
	h.t.Helper()
	site, databases := c.balancer()+"/443", []string{c.primary() + "/3306", c.replica() + "/3306"}
	all := append([]string{site, c.primary() + "/22", c.address(101) + "/80"}, databases...)
	outsider := other.name + "-php-1"
	equal(h.t, "what the other client reaches", h.reaches(outsider, all...), site)
	for _, insider := range c.phpServers() {
		equal(h.t, "what "+insider+" reaches", h.reaches(insider, databases...), sortedWords(databases...))
	}

	h.set(fmt.Sprintf("operators = [%q]", other.address(101)), c, other)
	h.apply()
	equal(h.t, "what it reaches as an operator", h.reaches(outsider, databases...), sortedWords(databases...))
}

// survivesUpkeep does to a client what its operator will, sooner or later.
func (h *hosting) survivesUpkeep(c tenant) {
	h.t.Helper()
	replace := func(machine string) string {
		return fmt.Sprintf(`-replace=module.client[%q].guestform_machine.this[%q]`, c.name, machine)
	}

	h.t.Log("A dry run finds nothing to do")
	equal(h.t, "hosts that Ansible would change", h.run("ansible", "site.yml", "--check", "--limit", "client_"+c.name).changedHosts(3+c.php), "")

	h.t.Log("A stopped database is named, and nothing is configured without it")
	h.run("stop", c.name+"-db-2")
	h.try("ansible", "site.yml").exits(2).says("Client acme has no running machine in db_replica").omits("changed=1")
	h.run("start", c.name+"-db-2")

	h.t.Log("HAProxy stops using a server whose PHP is down")
	h.on(c.name+"-php-1", "systemctl stop 'php*-fpm.service'")
	h.until("the health check fails", func() bool {
		return strings.Contains(h.on(c.name+"-lb", "curl -s 'http://127.0.0.1:8404/;csv' | grep "+c.name+"-php-1"), ",DOWN,")
	})
	h.serves(c, c.phpServers()[1:]...)

	h.t.Log("Deleted secrets are generated anew")
	old := h.secrets(c)
	if err := os.RemoveAll(filepath.Join(h.dir, "secrets", c.name)); err != nil {
		h.t.Fatal(err)
	}
	h.up()
	h.serves(c, c.phpServers()...)
	h.keepsSecret(append(old, h.secrets(c)...), c.name+"-lb", c.name+"-php-1", c.name+"-db-1", c.name+"-db-2")

	h.t.Log("A new replica gets the data, even when the binary log no longer has it")
	h.sql(c.name+"-db-1", "FLUSH BINARY LOGS; DO SLEEP(2); PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
	h.up(replace("db-2"))
	equal(h.t, "the row on a new replica", h.sql(c.name+"-db-2", "SELECT note FROM app.notes"), "from the primary")
	h.serves(c, c.phpServers()...)

	h.t.Log("A new, empty primary is reported, and the replica keeps the data")
	h.tryUp(replace("db-1")).exits(2).says("The primary " + c.primary() + " lacks data that this replica has")
	equal(h.t, "the row on the replica", h.sql(c.name+"-db-2", "SELECT note FROM app.notes"), "from the primary")
}
