//go:build linux

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// facts are what an apply has left in the state and on the cluster, by names
// such as "state web.disk.0.size" and "guest 1 scsi0.size".
type facts map[string]string

func (d *differential) facts() facts {
	d.t.Helper()
	f := facts{}
	for name, attributes := range d.bpgAttributes() {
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

func (f facts) addTree(name string, tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		for key, branch := range tree {
			f.addTree(name+"."+key, branch)
		}
	case []any:
		if len(tree) == 0 {
			f[name] = "[]"
		}
		for i, branch := range tree {
			f.addTree(name+"."+strconv.Itoa(i), branch)
		}
	case nil:
	default:
		f[name] = string(must(json.Marshal(tree)))
	}
}

// differences returns lines of the form "NAME: THEIRS | OURS", with "unset" for what one side lacks.
func (f facts) differences(theirs facts) (lines []string) {
	names := maps.Clone(theirs)
	maps.Copy(names, f)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if f[name] != theirs[name] {
			lines = append(lines, fmt.Sprintf("%s: %s | %s", name, cmp.Or(theirs[name], "unset"), cmp.Or(f[name], "unset")))
		}
	}
	return lines
}

type patterns []*regexp.Regexp

// deliberateDifferences reads a file of patterns for whole lines, in which comments give the reasons.
func deliberateDifferences(file string) (all patterns) {
	for line := range strings.Lines(string(must(os.ReadFile(file)))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			all = append(all, regexp.MustCompile("^(?:"+line+")$"))
		}
	}
	return all
}

func (all patterns) remove(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool {
		return slices.ContainsFunc(all, func(p *regexp.Regexp) bool { return p.MatchString(line) })
	})
}
