package api

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

const (
	logLinesRead  = 5000
	logLinesShown = 6
)

// Task is the UPID of work that a node has accepted. The empty Task stands for
// work that was finished in the request itself.
type Task string

func (t Task) field(i int) string {
	if fields := strings.Split(string(t), ":"); i < len(fields) {
		return fields[i]
	}
	return ""
}

// Node is where the task runs, which need not be the node that was addressed.
func (t Task) Node() string { return t.field(1) }

// Type is what the task does, such as "qmclone".
func (t Task) Type() string { return t.field(5) }

// Start makes a request that may answer with a task.
func (c *Client) Start(ctx context.Context, method, path string, params Params) (Task, error) {
	return taskIn(c.send(ctx, request{method: method, path: path, params: params}))
}

func taskIn(data json.RawMessage, err error) (Task, error) {
	var task Task
	if err == nil && json.Unmarshal(data, &task) == nil && strings.HasPrefix(string(task), "UPID:") {
		return task, nil
	}
	return "", err
}

// Run makes a request, and waits for its task if it starts one.
func (c *Client) Run(ctx context.Context, method, path string, params Params) error {
	task, err := c.Start(ctx, method, path, params)
	if err != nil {
		return err
	}
	return c.Wait(ctx, task)
}

// Wait returns when the task ends, with a *TaskError if it failed. An end with
// warnings is a success. If the task is lost from sight, the error is Uncertain.
func (c *Client) Wait(ctx context.Context, task Task) error {
	if task == "" {
		return nil
	}
	exit, err := c.exitOf(ctx, task)
	if err != nil {
		return &Error{Kind: Uncertain, cause: err, Message: fmt.Sprintf("stopped watching task %s on node %s, which may still be running: %v", task.Type(), task.Node(), err)}
	} else if !succeeded(exit) {
		return c.taskError(ctx, task, exit)
	}
	return nil
}

func succeeded(exit string) bool { return exit == "OK" || strings.HasPrefix(exit, "WARNINGS") }

// Log returns the lines that a task has written.
func (c *Client) Log(ctx context.Context, task Task) ([]string, error) {
	entries, err := Get[[]Object](ctx, c, Path("nodes", task.Node(), "tasks", string(task), "log"), Params{"limit": fmt.Sprint(logLinesRead)})
	lines := make([]string, len(entries))
	for i, entry := range entries {
		lines[i] = c.redact(request{}, entry["t"])
	}
	return lines, err
}

func (c *Client) taskError(ctx context.Context, task Task, exit string) error {
	e := &TaskError{Task: task, Exit: c.redact(request{}, exit), Kind: kindOf(exit)}
	// Without the log, the exit status still says that the task failed.
	lines, _ := c.Log(ctx, task)
	lines = slices.DeleteFunc(lines, func(line string) bool {
		// A change's log starts by repeating the request.
		return line == "" || line == "TASK ERROR: "+e.Exit || strings.HasPrefix(line, "transferred ") || strings.HasPrefix(line, "update VM ")
	})
	// A migration ends with its clean-up, and names the cause well before that.
	if causes := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.Contains(line, "ERROR") }); len(causes) > 0 {
		e.Log = causes[:min(len(causes), logLinesShown)]
	} else {
		e.Log = lines[max(0, len(lines)-logLinesShown):]
	}
	if e.Kind == Refused && busyWords.MatchString(strings.Join(e.Log, "\n")) {
		e.Kind = Busy
	}
	// Deleting a storage's last upload removes its folder, even from under another
	// upload. The next request makes it again.
	if slices.Contains([]string{"imgcopy", "download"}, task.Type()) && strings.Contains(e.Error(), "No such file or directory") {
		e.Kind = Unreached
	}
	// Before it deletes anything of a template, Proxmox lists the storage to look for clones.
	if task.Type() == "qmdestroy" && vanishedWords.MatchString(e.Exit) {
		e.Kind = Unreached
	}
	return e
}
