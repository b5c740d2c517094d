package setup_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/setup"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

// shell makes the request that a node makes for a pveum or pvesm command.
func (c *cluster) shell(line string) {
	c.t.Helper()
	command, flags, _ := strings.Cut(line, " --")
	var params []string
	for flag := range strings.SplitSeq(flags, " --") {
		if name, value, found := strings.Cut(flag, " "); found {
			params = append(params, name+"="+strings.Trim(value, "'"))
		}
	}
	for pattern, request := range map[string]string{
		`^pveum user add (\S+)$`:                "POST /access/users|userid=$1",
		`^pveum role add (\S+)$`:                "POST /access/roles|roleid=$1",
		`^pveum role modify (\S+)$`:             "PUT /access/roles/$1",
		`^pveum acl modify (\S+)$`:              "PUT /access/acl|path=$1",
		`^pveum user token add (\S+) (\S+)$`:    "POST /access/users/$1/token/$2",
		`^pveum user token remove (\S+) (\S+)$`: "DELETE /access/users/$1/token/$2",
		`^pvesm set (\S+)$`:                     "PUT /storage/$1",
	} {
		if form := regexp.MustCompile(pattern); form.MatchString(command) {
			parts := strings.Split(form.ReplaceAllString(command, request), "|")
			c.Do(parts[0], append(params, parts[1:]...)...)
			return
		}
	}
	c.t.Fatalf("%q is not a command", line)
}

func (c *cluster) commands(o setup.Options) []string {
	c.t.Helper()
	c.ForgetRequests()
	lines, err := setup.Commands(c.t.Context(), c.login, o)
	if err != nil || c.Count(writes) > 0 {
		c.t.Fatalf("got the error %v and the writes %v", err, c.Requests(writes))
	}
	return lines
}

func TestCommandsDoWhatRunDoes(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *cluster) {
		c.useToken(c.NewToken("auditor", map[string][]string{"/": {"Sys.Audit", "Datastore.Audit"}}))
		for _, line := range c.commands(defaults()) {
			c.shell(line)
		}
		c.wantContent("local", "backup,import,iso,vztmpl")
		if left := c.commands(defaults()); len(left) > 0 {
			t.Errorf("these are left to do: %q", left)
		}
		rotation := c.commands(rotating())
		if len(rotation) != 2 {
			t.Errorf("a rotation is %q", rotation)
		}
		for _, line := range rotation {
			c.shell(line)
		}
		c.useToken(c.Token())
		if token, changes := c.run(defaults()); token != "" || changes != "" {
			t.Errorf("setup still had work to do:\n%s", changes)
		}
	})
}

func TestCommandsNeedToSeeEverything(t *testing.T) {
	c := start(t, sim.Options{})
	c.useToken(c.NewToken("viewer", map[string][]string{"/vms": {"VM.Audit"}}))
	_, err := setup.Commands(t.Context(), c.login, defaults())
	wantError(t, err, "Sys.Audit on /access", "Datastore.Audit on /storage")
}

func TestCommandsWithoutALogin(t *testing.T) {
	for release, version := range map[string]int{"8": 8, "8.4.21": 8, "9": 9, "9.0": 9} {
		t.Run(release, func(t *testing.T) {
			c := start(t, sim.Options{Version: version})
			lines, err := setup.CommandsFor(release, defaults())
			if err != nil {
				t.Fatal(err)
			}
			for _, line := range lines {
				// This one takes a real shell.
				if !strings.HasPrefix(line, "content=$(pvesh get /storage/local ") {
					c.shell(line)
				}
			}
			want := []string{"pvesm set local --content backup,import,iso,vztmpl"}
			if left := c.commands(defaults()); !slices.Equal(left, want) {
				t.Errorf("left to do: %q, want %q", left, want)
			}
		})
	}
	for release, want := range map[string]string{"7": "8.4 or later", "8.3": "8.4 or later", "nine": "-version=9", "9.": "-version=9"} {
		_, err := setup.CommandsFor(release, defaults())
		wantError(t, err, want)
	}
}
