package sim_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// scenario is what happened around a transcript without being recorded in it.
type scenario struct {
	// before holds what was done before a line, and each what was done before every line.
	before map[int]func()
	each   func(exchange)
	// excused lines are sent and not compared, for the reason given.
	excused map[int]string
	// raced is the first and last line of requests that were sent at once.
	raced [2]int
}

// ordered puts the winner of a race first.
func (s scenario) ordered(transcript []exchange) []exchange {
	list := slices.Clone(transcript)
	if s.raced[0] > 0 {
		slices.SortStableFunc(list[s.raced[0]-1:s.raced[1]], func(a, b exchange) int { return a.Status - b.Status })
	}
	return list
}

func (s scenario) prepare(e exchange) {
	if step := s.before[e.line]; step != nil {
		step()
	}
	if s.each != nil {
		s.each(e)
	}
}

func (s scenario) excuse(reason string, lines ...int) {
	for _, line := range lines {
		s.excused[line] = reason
	}
}

func byVersion[T any](l *lab, eight, nine T) T {
	if l.Version() == 8 {
		return eight
	}
	return nine
}

func (l *lab) put(node, id string, size int) { l.must(l.WriteVolume(node, id, fileOf(id, size))) }

// remove deletes those of the guests that exist.
func (l *lab) remove(ids ...int) {
	for _, id := range ids {
		if _, exists := l.Guest(id); exists {
			l.must(l.Delete(id))
		}
	}
}

func (l *lab) removing(ids ...int) func() { return func() { l.remove(ids...) } }

func (l *lab) catchUp() {
	l.RefreshStats()
	l.caughtUp = true
}

func (l *lab) publish() {
	image := fileOf("tiny.qcow2", 393216)
	l.ours["5fb89818b11564fbfa996426cad4aa265254c7e8caa772faf670a71c68706869"] = fmt.Sprintf("%x", sha256.Sum256(image))
	for name, data := range map[string][]byte{"tiny.qcow2": image, "tiny.img": image, "seed.iso": make([]byte, 374784), "tiny-ct.tar.gz": {0}, "nope": nil} {
		l.Publish("http://127.0.0.1:8080/"+name, data)
	}
}

func (l *lab) addImages() {
	l.put("pve1", "local:import/tiny.qcow2", 393216)
	l.put("pve1", "local:import/a_b_c_1_.qcow2", 393216)
	l.put("pve1", "local:import/big.raw", 6000000)
}

// addTemplates makes what the scenario template-from-image left behind.
func (l *lab) addTemplates() {
	l.addImages()
	create := func(params ...string) {
		l.do("POST /nodes/pve1/qemu", append(params, "kvm=0", "memory=64", "net0=virtio,bridge=vmbr0", "ostype=l26", "scsihw=virtio-scsi-single", "serial0=socket")...)
	}
	const image = ":0,import-from=local:import/tiny.qcow2"
	create("vmid=9000", "name=tpl", "description=from template", "tags=tpl", "ide2=local:cloudinit", "scsi0=local"+image)
	l.do("POST /nodes/pve1/qemu/9000/template")
	create("vmid=9001", "name=tpl-shared", "template=1", "ide2=shared:cloudinit", "scsi0=shared"+image)
	create("vmid=9002", "name=tpl-raw", "template=1", "scsi0=local"+image)
}

func (l *lab) addUser(name string) {
	l.do("POST /access/users", "userid="+name)
	l.do("POST /access/users/"+name+"/token/t1", "privsep=0")
}

func (l *lab) inject(match string, fault sim.Fault) {
	l.must(l.Inject(sim.Rule{Match: match, Faults: []sim.Fault{fault}, Times: 1}))
}

// scenarioFor sets the lab up for a transcript.
func scenarioFor(l *lab, name string) scenario {
	s := scenario{before: map[int]func(){}, excused: map[int]string{}}
	l.publish()
	switch name {
	case "clone":
		l.addTemplates()
	case "clone-concurrent":
		concurrentClones(l, &s)
	case "cloudinit":
		s.before[24] = func() { l.put("pve1", "local:snippets/u.yaml", 31) }
	case "cluster-resources":
		statistics(l, &s)
	case "config-digest":
		if l.Version() == 8 {
			s.excuse("which keys a failed update leaves pending depends on Perl's hash order", 23, 25)
		}
	case "destroy", "disks":
		l.addImages()
	case "firewall":
		s.before[51] = func() { l.do("POST /nodes/pve1/qemu", "vmid=600") }
	case "flake-no-worker-upid":
		l.inject("", sim.NoWorker)
	case "iso-seed-migration":
		l.put("pve2", "local:403/vm-403-disk-0.raw", byVersion(l, 374784, 1<<20))
		s.before[33] = l.removing(401)
	case "lxc":
		s.raced = [2]int{63, 65}
		s.before[15], s.before[18] = l.removing(501), l.removing(501)
		s.before[62] = func() { time.Sleep(time.Second) }
	case "nextid-race":
		s.raced, s.before[13] = [2]int{4, 7}, l.removing(100)
	case "node-failures":
		nodeFailures(l, &s)
	case "pool-scoped-token":
		l.addTemplates()
		l.addUser("team@pve")
		l.do("POST /pools", "poolid=team")
		l.FreezeStats(true)
		l.caughtUp, s.before[20] = true, byVersion(l, nil, l.RefreshStats)
	case "privileges":
		leastPrivilege(l, &s)
	case "sdn":
		if l.Version() == 9 {
			s.excuse("the order in which an apply visits the nodes depends on Perl's hash order", 51)
		}
	case "seed-as-disk":
		l.addTemplates()
		s.before[20], s.before[47] = l.removing(402), l.removing(403)
		s.before[38] = func() { l.do("DELETE /nodes/pve1/storage/local/content/local:403/vm-403-disk-0.raw") }
		if l.Version() == 9 {
			s.excuse("the recording's QEMU could not migrate disks live", 18, 19, 46)
		}
	case "seed-as-disk-boot":
		l.put("pve1", "local:import/deb.raw", 4096)
		s.excuse("its log names the size of a 1 GiB image, which the test does not hold", 6)
	case "snippets-upload":
		l.put("pve1", "local:snippets/u.yaml", 31)
	case "task-warnings":
		l.do("POST /nodes/pve1/qemu", "vmid=300", "name=b", "tags=t", "cores=2", "kvm=0", "memory=64", "scsihw=virtio-scsi-pci",
			"ide2=local:cloudinit", "scsi0=local:0.015625", "scsi1=local:0.03125")
	case "template-from-image":
		s.excuse("a chunked upload gets a 501, which the recorder lost to a reset", 49)
	}
	return s
}

// statistics refreshes them where the recording shows that it happened.
func statistics(l *lab, s *scenario) {
	l.FreezeStats(true)
	if l.Version() == 9 {
		l.do("POST /nodes/pve1/qemu", "vmid=150", "name=three")
		l.RefreshStats()
		l.remove(150)
	}
	for _, line := range byVersion(l, []int{6, 9, 14, 19, 33}, []int{7, 10, 24, 33}) {
		s.before[line] = l.RefreshStats
	}
	// These replies show figures from an earlier moment than the reply before
	// them, or from before a change that had ended. The simulator's never go back.
	older := byVersion(l, nil, []int{19, 23, 34})
	s.each = func(e exchange) { l.caughtUp = !slices.Contains(older, e.line) }
}

func concurrentClones(l *lab, s *scenario) {
	l.addTemplates()
	l.do("POST /nodes/pve1/qemu", "vmid=9003", "kvm=0", "memory=64", "ide2=shared:cloudinit", "scsi0=shared:0,import-from=local:import/tiny.qcow2")
	l.do("POST /nodes/pve1/qemu/9003/template")
	l.do("POST /nodes/pve1/qemu", "vmid=9004", "name=slow", "tags=tpl", "scsi0=local:0,import-from=local:import/big.raw")
	l.do("POST /nodes/pve1/qemu/9004/template")
	removeClones := func() {
		for id := 210; id < 240; id++ {
			l.remove(id)
		}
	}
	s.before[37], s.before[73], s.before[181] = removeClones, removeClones, removeClones
	s.before[163] = func() {
		removeClones()
		l.SetTaskTime("qmclone", byVersion(l, 5*time.Second, 15*time.Second))
	}
	// Which clones lose the storage's lock depends on load, so those are made to.
	s.each = func(e exchange) {
		if upid, _ := e.data().(string); upid != "" && slices.ContainsFunc(l.transcript, func(status exchange) bool {
			return status.field("upid") == upid && strings.Contains(status.field("exitstatus"), "cfs-lock")
		}) {
			l.inject("/clone$", sim.StorageLock)
		}
	}
}

func nodeFailures(l *lab, s *scenario) {
	l.addTemplates()
	l.put("pve2", "local:import/big.raw", 9000000)
	for line, state := range map[int]sim.NodeState{4: sim.ProxyDown, 7: sim.Online, 8: sim.DaemonDown, 10: sim.Online, 13: sim.Dead, 23: sim.Online} {
		s.before[line] = func() {
			l.catchUp()
			l.must(l.SetNodeState("pve2", state))
		}
	}
	s.each = func(e exchange) {
		switch e.line {
		case 10:
			l.inject("", sim.TimeoutLate)
		case 12:
			time.Sleep(14 * time.Second)
		}
	}
}

var grantInNote = regexp.MustCompile(`\('([^']+)', '([^']+)'\)`)

// leastPrivilege gives the token what each line's note says: the minimal set
// for a job, or that set without one privilege.
func leastPrivilege(l *lab, s *scenario) {
	l.addTemplates()
	l.addUser("min@pve")
	l.put("pve1", "local:vztmpl/tiny-ct.tar.gz", 1)
	l.do("POST /nodes/pve1/qemu", "vmid=710")
	// Two attempts that were refused later had added their rule.
	for range 2 {
		l.do("POST /nodes/pve1/qemu/710/firewall/rules", "type=in", "action=ACCEPT")
	}
	l.do("POST /pools", "poolid=pp")
	minimal := map[string][][]string{}
	for _, e := range l.transcript {
		if job, set, ok := strings.Cut(e.Note, ": minimal set"); ok {
			minimal[job] = grantInNote.FindAllStringSubmatch(set, -1)
		}
	}
	roles, clone := 0, byVersion(l, 708, 709)
	s.each = func(e exchange) {
		job, rest, _ := strings.Cut(e.Note, ": ")
		if job == "" {
			return
		}
		for ; roles > 0; roles-- {
			l.do(fmt.Sprint("DELETE /access/roles/r", roles))
		}
		for _, grant := range minimal[job] {
			if rest != "without "+grant[2] {
				roles++
				l.do("POST /access/roles", fmt.Sprint("roleid=r", roles), "privs="+grant[2])
				l.do("PUT /access/acl", "path="+grant[1], fmt.Sprint("roles=r", roles), "users=min@pve")
			}
		}
		// Of each failed attempt, only the request that was refused is recorded.
		if job == "clone" && (e.Status == http.StatusForbidden || strings.HasSuffix(e.Path, "/clone")) {
			if l.remove(clone); !strings.HasSuffix(e.Path, "/clone") {
				l.do("POST /nodes/pve1/qemu/9000/clone", fmt.Sprint("newid=", clone), "full=1")
			}
		}
	}
}
