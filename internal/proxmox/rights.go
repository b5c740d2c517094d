package proxmox

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// rights are the login's privileges by path, each with whether it is inherited.
type rights map[string]api.Object

func (r rights) has(at, privilege string) bool {
	for p := at; ; p = path.Dir(p) {
		if held, listed := r[p]; listed {
			return held[privilege] != "" && (p == at || held.Bool(privilege))
		}
		if p == "/" {
			return false
		}
	}
}

func (d *Driver) rights(ctx context.Context) (rights, error) {
	return d.granted.since("", lately().Add(-time.Minute), func() (rights, error) {
		return api.Get[rights](ctx, d.api, "/access/permissions", nil)
	})
}

// need is the privileges that a job takes on a path, or else on a pool.
type need struct {
	job        Job
	path, pool string
	privileges []string
}

// require names every privilege that is missing, before anything is changed.
func (d *Driver) require(ctx context.Context, needs ...need) error {
	held, err := d.rights(ctx)
	if err != nil {
		return err
	}
	var lacks []string
	advice := d.grantAdvice()
	for _, n := range needs {
		missing := slices.DeleteFunc(slices.Clone(n.privileges), func(privilege string) bool {
			return held.has(n.path, privilege) || n.pool != "" && held.has("/pool/"+n.pool, privilege)
		})
		if len(missing) > 0 {
			lacks = append(lacks, fmt.Sprintf("%s on %s, to %s", strings.Join(missing, ", "), n.path, n.job))
			advice = n.job.WithFlag(advice)
		}
	}
	if len(lacks) == 0 {
		return nil
	}
	return &denial{login: d.api.Identity(), lacks: slices.Compact(lacks), advice: advice}
}

// denial says which privileges a login lacks.
type denial struct {
	login, advice string
	lacks         []string
}

func (e *denial) Error() string {
	return fmt.Sprintf("%s lacks %s. %s", e.login, strings.Join(e.lacks, "; and "), e.advice)
}

// joinDenials makes one fault of the missing privileges, as one grant mends them.
func joinDenials(faults machine.Faults) (joined machine.Faults) {
	var all *denial
	for _, fault := range faults {
		switch next, denied := errors.AsType[*denial](fault); {
		case !denied || next.Error() != fault.Error():
			joined = append(joined, fault)
		case all == nil:
			all, joined = next, append(joined, fault)
		default:
			all.lacks = append(all.lacks, next.lacks...)
		}
	}
	return joined
}

func (d *Driver) grantAdvice() string {
	advice := "Grant that under Datacenter > Permissions, or run `guestform proxmox setup`"
	if d.api.UsesToken() {
		advice += ". A token with privilege separation has only the privileges that both it and its user were given"
	}
	return advice
}

// isRoot reports whether the login may set what Proxmox keeps from every token.
func (d *Driver) isRoot() bool { return d.api.Identity() == "root@pam" }

func storageNeed(name string) need {
	return need{job: JobStorage, path: "/storage/" + name, privileges: []string{"Datastore.AllocateSpace"}}
}

func uploadNeed(name string) need {
	return need{job: JobStorage, path: "/storage/" + name, privileges: []string{"Datastore.AllocateTemplate", "Datastore.Allocate"}}
}

func haNeed() need { return need{job: JobHA, path: "/", privileges: []string{"Sys.Console"}} }

// rawNeeds returns the privileges beyond a guest's own that these keys take.
func rawNeeds(kind machine.Kind, keys []string) []need {
	if kind == machine.VM && slices.Contains(keys, "startup") {
		return []need{{job: "set the start-up order", path: "/", privileges: []string{"Sys.Modify"}}}
	}
	return nil
}

func poolNeed(pool string, privileges ...string) need {
	return need{job: JobPools, path: "/pool/" + pool, privileges: privileges}
}
