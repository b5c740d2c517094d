package sim

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// firstPID is the process id of a cluster's first task. The others count on from it.
const firstPID = 1000

type task struct {
	upid, kind, id, who string
	node                *node
	pid                 int
	start, end          time.Time
	lines               []string
	warnings            int
	// spent is the part of its time at a Pace that has gone on making volumes.
	spent time.Duration
	// extra is what SetTaskTime gave its kind when it started.
	extra time.Duration
	// exit is empty while the task runs.
	exit                string
	cancelled, finished chan struct{}
}

func (t *router) addTasks() {
	const one = " /nodes/{node}/tasks/{upid}"
	t.add("GET /cluster/tasks", "", nil, (*call).listClusterTasks)
	t.add("GET /nodes/{node}/tasks", `vmid:pve-vmid source:archive|active|all typefilter userfilter errors:bool
		start:int(0,) limit:int(0,) since:int until:int`, nil, (*call).listTasks)
	t.add("GET"+one+"/status", "", nil, withTask("Sys.Audit", (*call).taskStatus))
	t.add("GET"+one+"/log", "start:int(0,) limit:int(0,)", nil, withTask("Sys.Audit", (*call).taskLog))
	t.add("DELETE"+one, "", nil, withTask("Sys.Modify", func(_ *call, t *task) reply { t.cancel(); return nil }))
}

// canFork fails when a fault kills the worker before it starts.
func (r *call) canFork() error {
	if r.strike(NoWorker) {
		return die("got no worker upid - start worker failed")
	}
	return nil
}

// fork starts body as a task and returns its UPID.
func (r *call) fork(kind, id string, body func(*call) error) (reply, error) {
	if err := r.canFork(); err != nil {
		return nil, err
	}
	return r.spawn(kind, id, body).upid, nil
}

func (r *call) spawn(kind, id string, body func(*call) error) *task {
	t := &task{
		kind: kind, id: id, who: r.who, node: r.node, pid: firstPID + len(r.tasks), start: time.Now(),
		extra: r.taskTimes[kind], cancelled: make(chan struct{}), finished: make(chan struct{}),
	}
	t.upid = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", t.node.Name, t.pid, t.pstart(), t.start.Unix(), kind, id, t.who)
	r.tasks = append(r.tasks, t)
	worker := *r
	worker.task = t
	r.background(func() { t.finish(body(&worker)) })
	return t
}

func (t *task) pstart() int { return t.pid * 100 }

func (t *task) finish(err error) {
	switch {
	case errors.Is(err, errInterrupted):
		t.exit = "unexpected status"
	case err != nil:
		t.exit = strings.ReplaceAll(err.Error(), "\n", " ")
		for name, fault := range asFailure(err).fields {
			t.lines = append(t.lines, name+": "+fault)
			t.exit += " " + name + ": " + fault
		}
		t.lines = append(t.lines, "TASK ERROR: "+t.exit)
	case t.warnings > 0:
		t.exit = fmt.Sprintf("WARNINGS: %d", t.warnings)
		t.lines = append(t.lines, "TASK "+t.exit)
	default:
		t.exit = "OK"
		t.lines = append(t.lines, "TASK OK")
	}
	t.end = time.Now()
	close(t.finished)
}

func (t *task) cancel() {
	select {
	case <-t.cancelled:
	default:
		close(t.cancelled)
	}
}

// log adds a line to the task's log. Outside a task it is lost.
func (r *call) log(format string, args ...any) {
	if r.task != nil {
		r.task.lines = append(r.task.lines, fmt.Sprintf(format, args...))
	}
}

func (r *call) warn(text string) {
	if r.task != nil {
		r.log("WARN: %s", text)
		r.task.warnings++
	}
}

func (r *call) owns(t *task) bool { return t.who == r.who || strings.HasPrefix(t.who, r.who+"!") }

var upidForm = regexp.MustCompile(`^UPID:[\w-]+(:[0-9A-Fa-f]{8,9}){3}:[^:\s]+:[^:\s]*:[^:\s]+:$`)

func withTask(privilege string, h func(*call, *task) reply) handler {
	return func(r *call) (reply, error) {
		upid := r.args["upid"]
		if !upidForm.MatchString(upid) {
			return nil, badParam("upid", "unable to parse worker upid")
		}
		pid, _ := strconv.ParseInt(strings.Split(upid, ":")[2], 16, 0) // its form was checked
		i := int(pid) - firstPID
		if i < 0 || i >= len(r.tasks) || r.tasks[i].upid != upid || r.tasks[i].node != r.node {
			return nil, badParam("upid", "no such task")
		}
		if err := r.require("/nodes/"+r.node.Name, privilege); err != nil && !r.owns(r.tasks[i]) {
			return nil, err
		}
		return h(r, r.tasks[i]), nil
	}
}

func (t *task) describe() object {
	o := object{"upid": t.upid, "node": t.node.Name, "type": t.kind, "id": t.id, "pid": t.pid, "pstart": t.pstart(), "starttime": t.start.Unix()}
	userID, tokenID, isToken := strings.Cut(t.who, "!")
	if o["user"] = userID; isToken {
		o["tokenid"] = tokenID
	}
	return o
}

func (t *task) listed() object {
	o := t.describe()
	if t.exit == "" {
		o["status"], o["saved"], o["user"] = "RUNNING", "0", t.who
		delete(o, "tokenid")
	} else {
		o["status"], o["endtime"] = t.exit, t.end.Unix()
	}
	return o
}

func (r *call) taskStatus(t *task) reply {
	o := t.describe()
	if o["status"] = "running"; t.exit != "" {
		o["status"], o["exitstatus"] = "stopped", t.exit
	}
	return o
}

// page returns the part of list that start and limit select: 50 by default.
func (r *call) page(list []object) []object {
	r.total = new(len(list))
	list = list[min(r.number("start", 0), len(list)):]
	if limit := r.number("limit", 50); limit > 0 && limit < len(list) {
		list = list[:limit]
	}
	return list
}

func (r *call) taskLog(t *task) reply {
	lines := []object{}
	for i, text := range t.lines {
		lines = append(lines, object{"n": i + 1, "t": text})
	}
	if len(lines) == 0 {
		lines = append(lines, object{"n": 1, "t": "no content"})
	}
	return r.page(lines)
}

func (r *call) listTasks() (reply, error) {
	list := []object{}
	source, audits := cmp.Or(r.p["source"], "archive"), r.can("/nodes/"+r.node.Name, "Sys.Audit")
	for _, t := range slices.Backward(r.tasks) {
		started := int(t.start.Unix())
		if started < r.number("since", 0) {
			break
		}
		switch {
		case t.node != r.node, !audits && !r.owns(t),
			source == "archive" && t.exit == "", source == "active" && t.exit != "",
			cmp.Or(r.p["vmid"], t.id) != t.id, cmp.Or(r.p["typefilter"], t.kind) != t.kind,
			!strings.Contains(t.who, r.p["userfilter"]), r.on("errors") && t.exit == "OK",
			started > r.number("until", started):
		default:
			list = append(list, t.listed())
		}
	}
	return r.page(list), nil
}

// listClusterTasks gives the running tasks and the latest finished ones. It parts a
// token from its user before it compares, so a token does not see even its own.
func (r *call) listClusterTasks() (reply, error) {
	list, finished := []object{}, map[*node]int{}
	for _, t := range slices.Backward(r.tasks) {
		finished[t.node] += bit(t.exit != "")
		o := t.describe()
		if t.exit != "" && finished[t.node] > 25 || o["user"] != r.who && !r.can("/", "Sys.Audit") {
			continue
		}
		delete(o, "pid")
		delete(o, "pstart")
		if t.exit == "" {
			o["saved"] = "0"
		} else {
			o["saved"], o["status"], o["endtime"] = "1", t.exit, t.end.Unix()
		}
		list = append(list, o)
	}
	return list, nil
}
