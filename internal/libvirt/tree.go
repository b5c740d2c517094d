package libvirt

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

// A tree is a container's disk: a volume that is a directory, closed to the host's
// users, with the files one level down. libvirt makes and removes only an empty one.
// The rest is done by a job: a short-lived container that has the host's programs,
// read-only, and the tree, and sees nothing else of the host. So it takes no more
// rights than libvirt gives, and no link or mount in a tree leads anywhere.
const (
	treeExtension = "tree"
	treeContent   = "fs"
	jobPrefix     = "guestform-job-"
	// jobRootPrefix names the volume of empty mount points that is the jobs' root.
	jobRootPrefix = basePrefix + "jobs."
)

func isTree(name string) bool { return strings.HasSuffix(name, "."+treeExtension) }

// createOwned makes a volume that only root of a container can open: a file that
// holds data, or a directory if the name is a tree's or a job root's.
func (c *conn) createOwned(ctx context.Context, p pool, name string, root account, data []byte) error {
	format, mode := formatRaw, privateMode
	if isTree(name) || strings.HasPrefix(name, jobRootPrefix) {
		format, mode = formatDir, "0700"
	}
	def, err := xmldoc.Parse(volumeXML(name, format, mode, size.Bytes(len(data)), nil))
	if err != nil {
		return err
	}
	permissions := def.FindElement("./target/permissions")
	add(permissions, "owner").SetText(strconv.Itoa(root.uid))
	add(permissions, "group").SetText(strconv.Itoa(root.gid))
	handle, err := c.rpc.StorageVolCreateXML(p.handle, render(def), 0)
	if err == nil && len(data) > 0 {
		err = c.streams.upload(ctx, handle, bytes.NewReader(data), 0, int64(len(data)))
	}
	if err != nil {
		return fmt.Errorf("cannot create volume %s: %w", p.ref(name), err)
	}
	return nil
}

// fillTree makes a tree for g, and runs script on it as g's root.
func (c *conn) fillTree(ctx context.Context, g *guest, p pool, name, script, from string) error {
	if err := c.createOwned(ctx, p, name, rootOf(g.def), nil); err != nil {
		return err
	}
	if err := c.runJob(ctx, job{pool: p, tree: name, script: script, from: from, idmap: g.def.SelectElement("idmap")}); err != nil {
		return fmt.Errorf("cannot fill %s: %w", p.ref(name), err)
	}
	return nil
}

func (c *conn) createTree(ctx context.Context, g *guest, p pool, name string) error {
	return c.fillTree(ctx, g, p, name, "mkdir -m 755 fs", "")
}

// unpackTree takes turns with others, on half of the host's CPUs or two. libvirt starts one
// container at a time, which the first can then do while the rest are unpacked.
func (c *conn) unpackTree(ctx context.Context, g *guest, p pool, name, archive string) error {
	places := c.turns.of("unpacking", max(2, c.host.cpus/2))
	if err := places.Acquire(ctx, 1); err != nil {
		return err
	}
	defer places.Release(1)
	return c.fillTree(ctx, g, p, name, "mkdir -m 755 fs; tar -x -p -f /from -C fs --numeric-owner --xattrs --xattrs-include=security.capability "+
		"--warning=no-timestamp --anchored --exclude='./dev/*' --exclude='dev/*' --exclude='/dev/*'; "+
		"rm -rf fs"+cloudinit.ContainerDir+"; mkdir -m 700 fs"+cloudinit.ContainerDir, archive)
}

// copyTree returns once the copy is on disk, since the original is deleted next.
func (c *conn) copyTree(ctx context.Context, g *guest, p pool, name, from string) error {
	return c.heavy(ctx, p, g.dom.Name, func() error {
		return c.fillTree(ctx, g, p, name, "cp -a --reflink=auto /from/fs fs; sync -f .", from)
	})
}

// emptyTree deletes what is in the volume, if that is a tree.
func (c *conn) emptyTree(ctx context.Context, handle virt.StorageVol) error {
	if !isTree(handle.Name) {
		return nil
	}
	kind, _, _, err := c.rpc.StorageVolGetInfo(handle)
	if err != nil || virt.StorageVolType(kind) != virt.StorageVolDir {
		return err
	}
	p, err := c.lookupPool(handle.Pool)
	if err != nil {
		return err
	}
	on, err := c.as(ctx, machine.Container)
	if err != nil {
		return err
	}
	return on.runJob(ctx, job{pool: p, tree: handle.Name, script: "rm -rf --one-file-system fs"})
}

// job is a shell script that runs in the directory of a tree.
type job struct {
	pool         pool
	tree, script string
	// from is a path of the host's that it can read as /from.
	from string
	// idmap is nil for a job of the host's root.
	idmap *etree.Element
}

// The outcome is repeated, as nothing keeps it for a console that opens late. A first
// process without a trap ignores SIGTERM, and libvirt then waits 1.6 s to kill it.
const jobScript = `export PATH=/usr/bin:/bin:/usr/sbin LC_ALL=C
trap exit TERM
said=$( (set -e; cd /tree; %s) 2>&1); status=$?
said=$(printf %%s "$said" | head -n 3 | tr '\n<>' '   ')
while :; do echo "<ended $status $said>"; sleep 1; done`

var jobOutcome = regexp.MustCompile(`<ended (\d+) ([^<>]*)>`)

func (c *conn) jobXML(ctx context.Context, j job, name string) (string, error) {
	script, mounts := j.script, map[string]string{"/usr": "/usr", "/bin": "/bin", "/lib": "/lib"}
	if c.host.arch() == "x86_64" {
		mounts["/lib64"] = "/lib64"
	}
	if j.from != "" {
		// The mount point outlasts the job, as a file or as a directory.
		at := map[bool]string{true: "/original", false: "/archive"}[isTree(j.from)]
		script, mounts[at] = strings.ReplaceAll(script, "/from", at), j.from
	}
	def := newContainer("-c", fmt.Sprintf(jobScript, script))
	add(def, "name").SetText(name)
	setMemory(def, size.GiB)
	if j.idmap != nil {
		def.AddChild(j.idmap.Copy())
	}
	owner := rootOf(def)
	root := jobRootPrefix + strconv.Itoa(owner.uid)
	unlock := c.locks.lock("job root")
	defer unlock()
	if _, err := c.lookupVolume(ctx, j.pool.ref(root)); err != nil {
		// Another process may be making it too.
		failure := c.createOwned(ctx, j.pool, root, owner, nil)
		if _, err := c.lookupVolume(ctx, j.pool.ref(root)); err != nil {
			return "", errors.Join(failure, err)
		}
	}
	devices := child(def, "devices")
	devices.AddChild(mountElement(j.pool.path(root), "/", false))
	devices.AddChild(mountElement(j.pool.path(j.tree), "/tree", false))
	for _, target := range sortedNames(mounts) {
		devices.AddChild(mountElement(mounts[target], target, true))
	}
	return render(def), nil
}

// runJob returns when the job has ended. It dies with the connection that started
// it, and so with this process.
func (c *conn) runJob(ctx context.Context, j job) error {
	name := fmt.Sprintf("%s%.8x", jobPrefix, sha256.Sum256([]byte(j.pool.path(j.tree))))
	text, err := c.jobXML(ctx, j, name)
	if err != nil {
		return err
	}
	// That of a process which has only just died may still be writing.
	if err := c.endJob(ctx, name); err != nil {
		return err
	}
	rpc, err := c.cfg.Target.Containers().Connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(rpc)
	dom, err := rpc.DomainCreateXML(text, virt.DomainStartAutodestroy)
	if err != nil {
		return fmt.Errorf("libvirt cannot start a container: %w%s", err, containerAdvice(err, j.idmap != nil))
	}
	console := &jobConsole{outcome: make(chan error, 1)}
	closed := make(chan error, 1)
	go func() { closed <- rpc.DomainOpenConsole(dom, nil, console, 0) }()
	select {
	case err = <-console.outcome:
	case err = <-closed:
		err = errors.Join(errors.New("the container that did the work ended early: see /var/log/libvirt/lxc/"+name+".log"), err)
	case <-ctx.Done():
		err = ctx.Err()
	}
	return errors.Join(err, c.endJob(context.WithoutCancel(ctx), name))
}

func (c *conn) endJob(ctx context.Context, name string) error {
	var failure error
	gone, err := poll(ctx, time.Minute, func() (bool, error) {
		dom, err := c.rpc.DomainLookupByName(name)
		if isCode(err, virt.ErrNoDomain) {
			return true, nil
		} else if err == nil {
			failure = c.rpc.DomainDestroyFlags(dom, 0)
		}
		return err == nil && failure == nil, err
	})
	if !gone {
		return fmt.Errorf("cannot stop %s: %w", name, errors.Join(err, failure))
	}
	return nil
}

// jobConsole finds a job's outcome in what it prints.
type jobConsole struct {
	text    []byte
	outcome chan error
}

var _ io.Writer = (*jobConsole)(nil)

func (w *jobConsole) Write(p []byte) (int, error) {
	w.text = append(w.text, p...)
	if m := jobOutcome.FindSubmatch(w.text); m != nil {
		var err error
		if string(m[1]) != "0" {
			err = fmt.Errorf("exit status %s: %s", m[1], bytes.TrimSpace(m[2]))
		}
		select {
		case w.outcome <- err:
		default:
		}
		w.text = nil
	}
	return len(p), nil
}

func containerAdvice(err error, unprivileged bool) string {
	switch text := err.Error(); {
	case strings.Contains(text, "cgroup/unified"):
		return "\nlibvirt's LXC driver fails on a host with both versions of cgroups: boot it with systemd.unified_cgroup_hierarchy=1."
	case strings.Contains(text, "cgroup"):
		return "\nThe host must have the cpu, cpuacct, devices and memory controllers of cgroups mounted where libvirtd sees them."
	case strings.Contains(text, "No such device"):
		return startAdvice(err)
	case unprivileged:
		return "\nAn unprivileged container needs user namespaces (sysctl user.max_user_namespaces), and a storage pool that every user " +
			"may enter (chmod o+x on it and the directories above). Where the host allows neither, set privileged = true."
	}
	return ""
}
