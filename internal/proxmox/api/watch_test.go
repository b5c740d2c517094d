package api_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func TestManyTasksAreWatchedTogether(t *testing.T) {
	const tasks = 40
	for name, broken := range map[string]bool{"by the list": false, "without the list": true} {
		t.Run(name, func(t *testing.T) {
			s := simtest.Start(t, sim.Options{})
			c := connect(t, api.Config{Endpoints: []string{s.URL}, Token: s.Token(), CAFile: s.CAFile})
			s.SetTaskTime("qmcreate", 50*time.Millisecond)
			rules := []sim.Rule{{Match: `^POST`, Faults: []sim.Fault{sim.StorageLock}, Skip: 7, Times: 1}}
			if broken {
				rules = append(rules, sim.Rule{Match: `/tasks$`, Faults: []sim.Fault{sim.Unreachable}})
			}
			for _, rule := range rules {
				if err := s.Inject(rule); err != nil {
					t.Fatal(err)
				}
			}
			var all sync.WaitGroup
			started := make([]api.Task, tasks)
			for i := range started {
				var err error
				if started[i], err = c.Start(t.Context(), http.MethodPost, "/nodes/pve2/qemu", api.Params{"vmid": fmt.Sprint(100 + i), "scsi0": "local-lvm:1"}); err != nil {
					t.Fatal(err)
				}
			}
			for i, task := range started {
				all.Go(func() {
					err := c.Wait(t.Context(), task)
					if g, _ := s.Guest(100 + i); i == 7 && !api.Says(err, "can't lock file") || i != 7 && (err != nil || g.Config["scsi0"] == "") {
						t.Errorf("task %d ended with %v, and its guest has %v", i, err, g.Config)
					}
				})
			}
			all.Wait()
			if asked := s.Count(`/status$`); !broken && asked >= tasks {
				t.Errorf("%d tasks were asked after %d times", tasks, asked)
			}
		})
	}
}
