package api

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"
)

const (
	// crowd is how many tasks of a node it takes for one list to cost it less than asking after each.
	crowd = 3
	// listGap is the least time between two lists of a node's tasks, in retry delays.
	listGap = 5
	// listTrust is how many pauses a task may go without being asked after. A list may lack
	// it, or show it running for a while after its end.
	listTrust = 12
	// tasksListed bounds a list, which starts with the running tasks and goes on from the newest.
	tasksListed = "300"
)

// lookout watches the tasks that a client waits for on one node, with one request for all.
type lookout struct {
	mu      sync.Mutex
	waiting map[*vigil]bool
	// asking says that a list is on its way, and asked when the last one came.
	asking bool
	asked  time.Time
}

// vigil is one wait for a task.
type vigil struct {
	task Task
	// exit gets the task's exit status if a list shows one.
	exit chan string
}

// watch adds a task to its node's lookout, until done is called.
func (c *Client) watch(task Task) (l *lookout, v *vigil, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l = c.lookouts[task.Node()]; l == nil {
		l = &lookout{waiting: map[*vigil]bool{}}
		c.lookouts[task.Node()] = l
	}
	v = &vigil{task: task, exit: make(chan string, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[v] = true
	return l, v, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiting, v)
	}
}

// look lists a node's tasks if a list is due, and tells those who wait of each that has
// ended. It reports false if the caller is to ask after its own task instead.
func (l *lookout) look(ctx context.Context, c *Client, node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if crowded := len(l.waiting) >= crowd; !crowded || l.asking || time.Since(l.asked) < listGap*c.delay {
		return crowded
	}
	oldest := int64(math.MaxInt64)
	for v := range l.waiting {
		// Without a time, the list goes back as far as it may.
		started, _ := strconv.ParseInt(v.task.field(4), 16, 64)
		oldest = min(oldest, started)
	}
	l.asking = true
	l.mu.Unlock()
	tasks, err := Get[[]Object](ctx, c, Path("nodes", node, "tasks"), Params{"source": "all", "since": fmt.Sprint(oldest), "limit": tasksListed})
	l.mu.Lock()
	l.asking, l.asked = false, time.Now()
	exits := map[Task]string{}
	for _, task := range tasks {
		if task["endtime"] != "" {
			exits[Task(task["upid"])] = task["status"]
		}
	}
	for v := range l.waiting {
		if exit, ended := exits[v.task]; ended {
			v.exit <- exit
			delete(l.waiting, v)
		}
	}
	return err == nil
}

// exitOf waits for a task to end, and returns its exit status.
func (c *Client) exitOf(ctx context.Context, task Task) (string, error) {
	l, v, done := c.watch(task)
	defer done()
	listed := false
	for pause, n := c.Backoff(), 1; ; n++ {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case exit := <-v.exit:
			if succeeded(exit) {
				return exit, nil
			}
			// A failure is taken only from the task itself.
			listed = true
		case <-time.After(pause.draw()):
		}
		if !listed && n%listTrust != 0 && l.look(ctx, c, task.Node()) {
			continue
		}
		status, err := Get[Object](ctx, c, Path("nodes", task.Node(), "tasks", string(task), "status"), nil)
		if err != nil || status["status"] != "running" {
			return status["exitstatus"], err
		}
	}
}
