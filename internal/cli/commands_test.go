//go:build unix

package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/guestform/guestform/internal/engine/enginetest"
)

// echoEngine shows the state in state.json, and otherwise repeats its arguments.
const echoEngine = `#!/bin/sh
case "$1" in -chdir=*) cd "${1#-chdir=}"; shift;; esac
case "$1 $2" in
"version ") echo Terraform v1.9.0;;
"state pull") cat state.json 2>/dev/null || true;;
*) echo "engine: $*"; exit 3;;
esac
`

const fleetState = `{"version": 4, "resources": [
{"mode": "managed", "type": "guestform_machine", "name": "web", "instances": [
  {"attributes": {"id": "id-web", "name": "web", "kind": "vm", "url": "fake://a"}},
  {"deposed": "1f", "attributes": {"id": "id-old", "name": "web", "kind": "vm", "url": "fake://a"}}]},
{"mode": "managed", "type": "guestform_machine", "name": "odd", "module": "module.m", "instances": [
  {"index_key": "a", "attributes": {"id": "id-off", "name": "off", "kind": "vm", "url": "fake://a"}},
  {"index_key": "b", "attributes": {"id": "id-gone", "name": "gone", "kind": "vm", "url": "fake://a", "node": "host1"}},
  {"index_key": "c", "attributes": {"id": "id-deaf", "name": "deaf", "kind": "vm", "url": "fake://a"}}]},
{"mode": "managed", "type": "guestform_machine", "name": "db", "instances": [
  {"index_key": 0, "attributes": {"id": "id-db", "name": "db", "kind": "vm", "url": "fake://a"}},
  {"index_key": 1, "attributes": {"id": "id-db2", "name": "db", "kind": "vm", "url": "fake://down", "node": "host2"}}]},
{"mode": "data", "type": "guestform_machine", "name": "theirs", "instances": [{"attributes": {"id": "id-theirs"}}]},
{"mode": "managed", "type": "guestform_volume", "name": "data", "instances": [{"attributes": {"id": "pool/data"}}]}]}`

// withFleet returns a user with the machines of fleetState, and an ssh that
// repeats its arguments.
func withFleet(t *testing.T) user {
	bin := t.TempDir()
	enginetest.Write(t, bin, "ssh", "#!/bin/sh\necho \"ssh: $*\"; exit 42\n")
	u := newUser(t, enginetest.Write(t, bin, "engine", echoEngine), "")
	u.write("state.json", fleetState)
	return u.with("PATH=" + bin + ":" + os.Getenv("PATH"))
}

func TestLs(t *testing.T) {
	u := withFleet(t)
	var got []map[string]string
	if err := json.Unmarshal([]byte(u.run(0, "ls", "-json").says("fake://down is unreachable: connection refused").stdout), &got); err != nil {
		t.Fatal(err)
	}
	row := func(name, resource, id, state, node, address string) map[string]string {
		return map[string]string{"name": name, "resource": resource, "id": id, "kind": "vm", "state": state, "node": node, "address": address}
	}
	want := []map[string]string{
		row("web", "guestform_machine.web", "id-web", "running", "host1", "127.0.0.7"),
		row("web", "guestform_machine.web", "id-old", "running", "host1", "127.0.0.7"),
		row("off", `module.m.guestform_machine.odd["a"]`, "id-off", "stopped", "host1", ""),
		row("gone", `module.m.guestform_machine.odd["b"]`, "id-gone", "missing", "", ""),
		row("deaf", `module.m.guestform_machine.odd["c"]`, "id-deaf", "running", "host1", "127.0.0.7"),
		row("db", "guestform_machine.db[0]", "id-db", "running", "host1", "127.0.0.7"),
		row("db", "guestform_machine.db[1]", "id-db2", "unreachable", "host2", ""),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	u.run(0, "ls").says("NAME", "guestform_machine.web, deposed")
	u.write("state.json", "")
	if out := u.run(0, "ls", "--json").stdout; out != "[]\n" {
		t.Errorf("an empty project lists as %q", out)
	}
	u.run(1, "ssh", "web").says("guestform apply")
}

func TestCommands(t *testing.T) {
	u := withFleet(t)
	for _, c := range []struct {
		args string
		code int
		says []string
	}{
		{"ssh web -- ls -la --color", 42, []string{"guestform-id-web", "ada@127.0.0.7 -- ls -la --color\n"}},
		{"ssh -state state.json web -vv -L 80:localhost:80", 42, []string{"ada@127.0.0.7 -vv -L 80:localhost:80\n"}},
		{"ssh guestform_machine.db[0]", 42, []string{"guestform-id-db "}},
		{"ssh module.m.guestform_machine.odd[c]", 42, []string{"guestform-id-deaf"}},
		{"ssh id-old", 42, []string{"guestform-id-old"}},
		{"ssh db", 1, []string{"2 machines", "guestform_machine.db[0]", "guestform_machine.db[1]"}},
		{"ssh module.m.guestform_machine.odd", 1, []string{"3 machines"}},
		{"ssh wbe", 1, []string{`no machine "wbe"`, "web (guestform_machine.web)"}},
		{"ssh off", 1, []string{"is stopped", "guestform start off"}},
		{"ssh gone", 1, []string{"no longer on fake://a", "guestform apply"}},
		{"ssh", 1, []string{"Usage: guestform ssh"}},
		{"ssh-config", 0, []string{"Host web\n", "Host deaf\n", `left out: machine "off"`}},
		{"ssh-config web off", 1, []string{"Host web\n", "guestform start off"}},
		{"logs web", 0, []string{"booted\nlogin"}},
		{"logs -cloud-init --follow web", 42, []string{"tail -n +1 -f /var/log/cloud-init-output.log"}},
		{"attach off", 1, []string{"guestform start off"}},
		{"start off web", 0, []string{"start id-off\n", "wait id-off ssh\n", "off: ready", "web: ready"}},
		{"start -no-wait off web", 0, []string{"off: started", "web: already running"}},
		{"start -wait-timeout 10ms deaf web", 1, []string{`cannot start machine "deaf"`, "web: ready"}},
		{"stop web off", 0, []string{"stop id-web 3m0s\n", "off: already stopped"}},
		{"stop deaf -timeout=5s", 0, []string{"stop id-deaf 5s\n", "within 5s, so its power was cut"}},
		{"stop --force web", 0, []string{"stop id-web 0s\n"}},
		{"stop -force -timeout=5s web", 1, []string{"give one of them"}},
		{"stop -timeout 5 web", 1, []string{"missing unit", "guestform stop -help"}},
		{"restart web gone", 1, []string{"stop id-web 3m0s\nstart id-web\nwait id-web ssh\n", `"gone" is in the state`}},
		{"image ls", 0, []string{"debian:13", "cache is empty"}},
		{"image ls -url fake://a", 0, []string{"pool-of-fake://a"}},
		{"image prune -hypervisor", 0, []string{"Removed sha256:abc", "Freed 3.0 MiB"}},
		{"image pull -arch arm64 debian:13", 1, []string{"GUESTFORM_OFFLINE"}},
		{"image pul", 1, []string{"image pull"}},
		{"fmt -check --diff x", 3, []string{"engine: fmt -check --diff x\n"}},
		{"brand-new -x", 3, []string{"engine: brand-new -x\n"}},
		{"aply", 1, []string{"Did you mean apply?"}},
		{"tanit", 1, []string{"taint"}},
		{"list", 1, []string{"ls"}},
		{"", 0, []string{"Machines:", "ssh-config"}},
		{"-help", 0, []string{"Machines:"}},
		{"stop -help", 0, []string{"cut the power"}},
		{"plan -help", 0, []string{"checks the whole plan", "engine: plan -help"}},
		{"-json ls", 1, []string{"guestform COMMAND -json"}},
		{"ls -chdir=x", 1, []string{"guestform -chdir=DIR ls"}},
		{"-chdir=nowhere ls", 1, []string{"cannot enter nowhere"}},
		{"plan", 1, []string{"no .tf files", "guestform new"}},
		{"apply -out=x", 1, []string{"flag of plan"}},
		{"apply -auto-approve=maybe", 1, []string{"neither true nor false"}},
		{"apply missing", 1, []string{"cannot read the plan file missing"}},
		{"destroy web", 1, []string{"-target=ADDRESS"}},
		{"__complete stop web d", 0, []string{"deaf\t", "db\t"}},
		{"__complete -chdir=. ssh w", 0, []string{"web\tguestform_machine.web"}},
		{"__complete apply -au", 0, []string{"-auto-approve"}},
		{"completion bash", 0, []string{"__start_guestform"}},
		{"completion zsh", 0, []string{"#compdef guestform"}},
		{"completion fish", 0, []string{"complete -c guestform"}},
		{"completion powershell", 0, []string{"Register-ArgumentCompleter"}},
	} {
		t.Run(c.args, func(t *testing.T) {
			u := u
			u.t = t
			u.run(c.code, strings.Fields(c.args)...).says(c.says...)
		})
	}
}

func TestOneUnknownNameStopsNoMachine(t *testing.T) {
	withFleet(t).run(1, "stop", "web", "wbe").omits("stop id-web")
}

func TestAttachEndsAtTheLeaveKey(t *testing.T) {
	if out := withFleet(t).typing("root\r\x1dmore").run(0, "attach", "web").stdout; out != "root\r" {
		t.Errorf("the console got %q", out)
	}
}

func TestImageCache(t *testing.T) {
	u := newUser(t, "", "")
	disk := make([]byte, 1<<20)
	copy(disk[510:], "\x55\xaa")
	u.write("disk.raw", string(disk))
	u.exec(0, "gzip", "disk.raw")
	u.run(1, "image", "pull", "-checksum", "sha256:"+strings.Repeat("0", 64), "./disk.raw.gz").says("failed")
	id := u.run(0, "image", "pull", "./disk.raw.gz").says("ready, 1.0 MiB").stdout
	u.run(0, "image", "ls").says("disk.raw.gz", strings.TrimPrefix(id, "sha256:")[:12])
	u.run(0, "image", "prune").says("nothing to remove")
	u.run(0, "image", "prune", "-all").says("Freed 1.0 MiB")
}

func TestNew(t *testing.T) {
	u := newUser(t, "", "")
	u.run(0, "new", "My Lab").says("cd 'My Lab'", "guestform ssh my-lab")
	u.write("My Lab/main.tf", "mine")
	u.run(1, "new", "My Lab").says("already holds a project")
	u.write("other/.gitignore", "mine")
	u.run(0, "-chdir=other", "new").says(filepath.Join("other", "main.tf"), ".gitignore was left")
	if got := u.read("My Lab/main.tf") + u.read("other/.gitignore"); got != "minemine" {
		t.Errorf("files were overwritten: %q", got)
	}
}

func TestWithoutAnEngine(t *testing.T) {
	u := newUser(t, "", machines("web")).with("PATH=" + t.TempDir())
	u.typing("yes\n").run(1, "plan").says("neither tofu nor terraform", "GUESTFORM_OFFLINE")
	u.run(1, "install", "-engine").says("GUESTFORM_OFFLINE")
	u.with("GUESTFORM_OFFLINE=0").typing("yes\n").run(1, "plan").says("guestform install -engine").omits("downloading")
	u.run(0, "version").says("guestform v0.0.0", "no usable engine")
}
