//go:build linux

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/testbed"
)

func TestLibvirtDifferential(t *testing.T) {
	for _, u := range []upstream{{"libvirt08", "dmacvicar/libvirt", "0.8.3"}, {"libvirt09", "dmacvicar/libvirt", "0.9.7"}} {
		u.eachCase(t, func(t *testing.T, _ string) contest {
			l := libvirtProject(t, "tofu")
			// Upstream 0.8 makes its seeds with mkisofs.
			l.file("mkisofs", "#!/bin/sh\nexec "+testbed.Need(t, "genisoimage")+" \"$@\"\n")
			if err := os.Chmod(l.dir+"/mkisofs", 0o755); err != nil {
				t.Fatal(err)
			}
			l.env = append(l.env, "PATH="+l.dir+":"+os.Getenv("PATH"), "TMPDIR="+t.TempDir())
			// Upstream 0.8 can hang for good if it reads a seed beside another call.
			l.env = append(l.env, "TF_CLI_ARGS_plan=-parallelism=1", "TF_CLI_ARGS_apply=-parallelism=1", "TF_CLI_ARGS_destroy=-parallelism=1")
			l.addDefaultPool()
			subnet := l.daemon.AddDefaultNetwork(t).Addr().As4()
			l.file("variables.tf", fmt.Sprintf("variable \"edited\" { type = bool }\nprovider \"libvirt\" { uri = %q }\nlocals {\n  image = %q\n  net = \"172.30.%d\"\n}\n",
				strings.Replace(l.daemon.URI, "+unix", "", 1), l.image, subnet[2]))
			return contest{project: l.project, facts: l.libvirtFacts, leftovers: func() (names []string) {
				for name := range l.definitions() {
					if !strings.HasSuffix(name, " default") && name != "pool guestform-logs" {
						names = append(names, name)
					}
				}
				return names
			}}
		})
	}
}

// definitions returns the XML of all that the daemon has, but for console logs, by names such as "domain vm".
func (l *lab) definitions() map[string]string {
	all := map[string]string{}
	for kind, prefix := range map[string]string{"domain": "", "network": "net-", "pool": "pool-"} {
		for name := range strings.FieldsSeq(l.virsh(prefix+"list", "--all", "--name")) {
			all[kind+" "+name] = l.virsh(prefix+"dumpxml", "--inactive", name)
			if kind != "pool" || name == "guestform-logs" {
				continue
			}
			l.virsh("pool-refresh", name)
			for row := range strings.Lines(l.virsh("vol-list", name)) {
				if cells := strings.Fields(row); len(cells) == 2 && strings.HasPrefix(cells[1], "/") {
					all["volume "+cells[0]] = l.virsh("vol-dumpxml", cells[0], name)
				}
			}
		}
	}
	return all
}

func (l *lab) libvirtFacts() facts {
	l.t.Helper()
	f := facts{}
	for name, attributes := range l.attributesByName() {
		f.addTree("state "+name, attributes)
	}
	for name, text := range l.definitions() {
		doc := etree.NewDocument()
		if err := doc.ReadFromString(text); err != nil {
			l.t.Fatal(err)
		}
		f.addElement(name+" ", doc.Root())
		if kind, which, _ := strings.Cut(name, " "); kind == "domain" {
			f[name+" state"] = l.virsh("domstate", which)
		}
	}
	// These are random, or follow the clock, the disk or other tests.
	volatile := regexp.MustCompile(`timestamps|[ ./](allocation|available|physical)$|^(pool|state pool).*capacity$`)
	random := regexp.MustCompile(`(?i)52:54:00[0-9A-F:]{9}|[0-9a-f]{8}-[0-9a-f-]{27}|virbr\d+`)
	for name, value := range f {
		if f[name] = random.ReplaceAllString(value, "RANDOM"); volatile.MatchString(name) {
			delete(f, name)
		}
	}
	return f
}

func (f facts) addElement(name string, e *etree.Element) {
	f[name] = strings.TrimSpace(e.Text()) + ";"
	for _, a := range e.Attr {
		f[name+"@"+a.FullKey()] = a.Value
	}
	seen := map[string]int{}
	for _, child := range e.ChildElements() {
		place := child.FullTag()
		if seen[place]++; seen[place] > 1 {
			place += fmt.Sprint(seen[place])
		}
		f.addElement(name+"/"+place, child)
	}
}
