//go:build linux

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/testbed"
)

// tinyRoot returns a root archive of BusyBox alone, with ifupdown and no cloud-init.
func tinyRoot(t *testing.T) string {
	t.Helper()
	busybox := must(exec.Command("tar", "-xOf", testbed.ContainerImage(t), "./usr/bin/busybox").Output())
	file := must(os.Create(filepath.Join(t.TempDir(), "tiny.tar.gz")))
	defer file.Close()
	packed := must(gzip.NewWriterLevel(file, gzip.BestSpeed))
	defer packed.Close()
	archive := tar.NewWriter(packed)
	defer archive.Close()
	put := func(h tar.Header, content string) {
		if h.Mode, h.Size = 0o755, int64(len(content)); archive.WriteHeader(&h) != nil || must(archive.Write([]byte(content))) != len(content) {
			t.Fatalf("cannot archive %s", h.Name)
		}
	}
	put(tar.Header{Name: "bin/busybox"}, string(busybox))
	for _, name := range []string{"bin/sh", "sbin/init", "sbin/ifup"} {
		put(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: "/bin/busybox"}, "")
	}
	for _, name := range []string{"root", "var/run", "etc/network/if-pre-up.d", "etc/network/if-up.d"} {
		put(tar.Header{Name: name, Typeflag: tar.TypeDir}, "")
	}
	put(tar.Header{Name: "etc/passwd"}, "root:x:0:0::/root:/bin/sh\n")
	put(tar.Header{Name: "etc/inittab"}, "::sysinit:/bin/sh -c 'hostname -F /etc/hostname; ifup -af'\n::respawn:/bin/sh\n")
	return file.Name()
}

// tiny is container, for a lab whose image is tinyRoot.
func (l *lab) tiny(label, body string) string {
	resource := l.container(label, body+"\nwait_for = \"none\"")
	if !strings.Contains(body, "networks") {
		resource = strings.Replace(resource, "\n}", "\nnetworks = []\n}", 1)
	}
	for _, arg := range []string{"name", "image"} {
		if strings.Contains("\n"+body, "\n"+arg+" =") {
			resource = strings.Replace(resource, "  "+arg+" =", "  #", 1)
		}
	}
	return resource
}

func eventually(t *testing.T, what, want string, get func() string) {
	t.Helper()
	got := get()
	for deadline := time.Now().Add(time.Minute); got != want && time.Now().Before(deadline); got = get() {
		time.Sleep(200 * time.Millisecond)
	}
	equal(t, what, got, want)
}

// prints waits until a script prints want in a container.
func (l *lab) prints(name, script, want string) {
	l.t.Helper()
	controller := l.lxc("domid", name)
	eventually(l.t, script, want, func() string {
		out, _ := l.daemon.Command("sh", "-c", `nsenter --all --target "$(pgrep -P "$0")" /bin/sh -c "$1"`, controller, script).Output()
		return strings.TrimSpace(string(out))
	})
}

func (l *lab) lxc(args ...string) string { l.t.Helper(); return l.daemon.ContainerVirsh(l.t, args...) }

// hasContainers checks that the host has just these, and no volume but theirs and the base images.
func (l *lab) hasContainers(names ...string) {
	l.t.Helper()
	equal(l.t, "the containers", fmt.Sprint(slices.Sorted(strings.FieldsSeq(l.lxc("list", "--all", "--name")))), fmt.Sprint(names))
	var used string
	for _, name := range names {
		used += l.lxc("dumpxml", name)
	}
	for _, file := range l.files() {
		if !strings.Contains(used, "/"+file) && (!strings.HasPrefix(file, "guestform-base-") || strings.HasSuffix(file, ".partial")) {
			l.t.Fatalf("no container has %s", file)
		}
	}
}

// tree returns where the test finds the files of the disk whose volume starts with prefix.
func (l *lab) tree(prefix string) string {
	l.t.Helper()
	found := must(filepath.Glob(l.daemon.HostPath("/var/lib/libvirt/images/" + prefix + "-*.tree/fs")))
	equal(l.t, "the trees of "+prefix, len(found), 1)
	return found[0]
}

func TestContainerChangesInPlace(t *testing.T) {
	t.Parallel()
	l, subnet := newContainerLab(t, "terraform")
	l.image = tinyRoot(t)
	image := fmt.Sprintf("resource \"guestform_image\" \"root\" {\nsource = %q\nkind = \"container\"\n}\n", l.image)
	set := func(body string) { l.write("%s", image+l.tiny("ct", "image = guestform_image.root.id\n"+body)) }

	set(`disks = { data = { size = "1GiB", path = "/srv/data" }, old = { size = "1GiB", path = "/old" } }`)
	l.converge().says("no limit on disk space")
	id := l.state("ct").Attributes.ID
	l.prints("ct", "hostname; ls /sys/class/net; head -n 1 /proc/meminfo | xargs; echo kept | tee /note /srv/data/note", "ct\nlo\nMemTotal: 1048576 kB\nkept")
	attach := l.cmd(l.binary, "attach", "ct")
	keys, screen := must(attach.StdinPipe()), must(os.Create(filepath.Join(t.TempDir(), "screen")))
	attach.Stdout = screen
	if err := attach.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the console's answer", "true", func() string {
		fmt.Fprintln(keys, "echo $((6 * 7))nd")
		return fmt.Sprint(strings.Contains(string(must(os.ReadFile(screen.Name()))), "42nd"))
	})
	_, _ = keys.Close(), attach.Wait()

	t.Log("what is only recorded needs no restart")
	boot := l.lxc("domid", "ct")
	set(`disks = { data = { size = "2GiB", path = "/srv/data" }, old = { size = "1GiB", path = "/old" } }
disk = "20GiB"
tags = ["db"]
autostart = false`)
	l.converge().omits("restart")
	equal(t, "the boot, and those that start with the host", l.lxc("domid", "ct")+l.lxc("list", "--autostart", "--name"), boot)

	t.Log("one restart makes all the rest")
	static := subnet.Addr().Next().Next().String() + "/24"
	changed := `name = "db"
cpus = 2
memory = "128MiB"
networks = [{ address = "` + static + `" }]
disks = { data = { size = "2GiB", path = "/srv/new/data" }, new = { size = "1GiB", path = "/srv/new" } }
`
	set(changed)
	l.converge("-allow-data-loss").says("will restart", `disk "old"`).omits("by force")
	l.prints("db", "hostname; head -n 1 /proc/meminfo | xargs; ip -o -4 addr show eth0 | awk '{ print $4 }'; ip route | awk '/default/ { print $3 }'; cat /note /srv/new/data/note",
		"db\nMemTotal: 131072 kB\n"+static+"\n"+subnet.Addr().Next().String()+"\nkept\nkept")
	if schedule := flat(l.lxc("schedinfo", "db")); !strings.Contains(schedule, "vcpu_period : 100000 vcpu_quota : 200000") {
		t.Fatalf("two CPUs gave %s", schedule)
	}
	equal(t, "the id", l.lxc("domuuid", "db"), id)
	l.hasContainers("db")

	t.Log("a lost state comes back")
	l.lose("terraform.tfstate", "terraform.tfstate.backup", ".guestform/journal")
	l.run("recover", "-auto-approve")
	l.planIsEmpty()
	equal(t, "the id", l.state("ct").Attributes.ID, id)
	l.run("image", "prune", "-hypervisor").says("nothing to remove")
	l.run("image", "ls", "-hypervisor").says(l.state("root").Attributes.ID, "tar")

	t.Log("it moves to another pool, and stays off")
	l.virsh("pool-create-as", "other", "dir", "--target", "/var/lib/libvirt/other", "--build")
	set(changed + "storage = \"other\"\nrunning = false")
	l.converge()
	l.hasContainers("db")
	l.lxc("start", "db")
	l.prints("db", "cat /note /srv/new/data/note; stat -c %u /note", "kept\nkept\n0")
	l.destroy()
	l.hasContainers()
	equal(t, "the images", fmt.Sprint(must(filepath.Glob(l.daemon.HostPath("/var/lib/libvirt/*/*.t[ar][re]*")))), "[]")
}

func TestContainerDeleteStaysInItsTree(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu", testbed.WithContainers())
	l.image = tinyRoot(t)
	l.write("%s", l.tiny("ct", "running = false\nprivileged = true"))
	l.converge().says(`Container "ct" is privileged`, "can take that host over")
	outside, root := shortTempDir(t), l.tree("ct-root")
	if out, err := l.daemon.Command("sh", "-ec", `echo precious >$0/file; cd /var/lib/libvirt/images/ct-root-*/fs
ln -s $0 link; ln -s $0/file filelink; ln -s ../.. up; mkdir mount; mount --bind $0 mount`, outside).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}

	t.Log("a tree that another container mounts is not deleted")
	l.file("other.xml", `<domain type="lxc"><name>other</name><memory unit="MiB">64</memory><os><type>exe</type><init>/sbin/init</init></os><devices>
<filesystem><source dir="/var/lib/libvirt/images/`+filepath.Base(filepath.Dir(root))+`/fs"/><target dir="/"/></filesystem></devices></domain>`)
	l.lxc("define", filepath.Join(l.dir, "other.xml"))
	l.try("destroy", "-auto-approve").exits(1).says(`machine "other" uses it too`)

	t.Log("that one is adopted as what it is, and its root outlives it")
	adopter := newProject(t, "tofu", l.daemon.URI)
	adopter.run("adopt", "other")
	adopter.converge().omits("must be replaced")
	if state := flat(adopter.stateText()); !strings.Contains(strings.ReplaceAll(state, " ", ""), `"privileged":true`) {
		t.Fatalf("a container without an idmap is not privileged in %s", state)
	}
	adopter.destroy()
	must(os.Stat(filepath.Join(root, "bin/busybox")))

	t.Log("giving up privileges takes a new container")
	l.write("%s", l.tiny("ct", "running = false"))
	l.converge("-allow-data-loss").says("replaced for its changed privileged")
	l.hasContainers("ct")
	equal(t, "the file outside", string(must(os.ReadFile(filepath.Join(outside, "file")))), "precious\n")
}

func TestContainerArgumentsAreRefusedByName(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu", testbed.WithContainers())
	disk := l.image
	l.image = tinyRoot(t)
	l.define(`<domain type="qemu"><name>taken</name><memory>65536</memory><os><type>hvm</type></os></domain>`)
	l.file("held.xml", `<domain type="lxc"><name>held</name><memory>65536</memory><os><type>exe</type><init>/sbin/init</init></os></domain>`)
	l.lxc("define", filepath.Join(l.dir, "held.xml"))
	config, phrases := "", []string{`a machine named "held" already exists`, `set kind = "container"`}
	for i, c := range [][2]string{
		{`name = "taken"`, `a machine named "taken" already exists`},
		{`firmware = "efi"`, "has no firmware"},
		{`user = "ops"`, "no cloud-init, so it cannot honour user:"},
		{`user_data = "#!/bin/sh\ntrue"`, "cannot honour user_data"},
		{`disks = { d = { size = "1GiB" } }`, "needs the path"},
		{`disks = { d = { size = "1GiB", path = "/run/d" } }`, "mounts of its own"},
		{`disks = { d = { volume = "default/x", path = "/d" } }`, "a container cannot mount"},
		{`networks = [{}]`, "no user-mode networking"},
		{`libvirt = "<idmap/>"`, "use privileged instead"},
		{`image = "debian:13"`, "only disks for VMs"},
		{fmt.Sprintf("image = %q", disk), "not a tar archive of a root file system"},
	} {
		config, phrases = config+l.tiny(fmt.Sprint("c", i), c[0]), append(phrases, c[1])
	}
	l.write("%s", config+l.blank("held", ""))
	l.try("apply", "-auto-approve").exits(1).says(phrases...)
	equal(t, "the volumes", len(l.files()), 0)
}

func TestContainersWithoutTheirDriver(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.write("%s", l.tiny("ct", ""))
	l.try("doctor", "-json").exits(1).says(`"code": "containers"`, "has no LXC driver", "libvirt-daemon-driver-lxc").omits(`"kvm"`)

	t.Log("one that cannot be seen is not gone")
	l.write("%s", l.tiny("ct", "")+"import {\nto = guestform_machine.ct\nid = \"95df333d-993f-8772-a34a-4263bb84a037\"\n}")
	l.try("plan").exits(1).says("has no LXC driver").omits("not found")
}

func TestContainersConvergeAfterAKill(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l, wire := newLab(t, "tofu", testbed.WithContainers()), new(tripwire)
	l.image = tinyRoot(t)
	r := newRelay(t, must(url.Parse(l.daemon.URI)).Query().Get("socket"), wire)
	l.env = append(l.env, "GUESTFORM_URL="+r.uri)
	h := newHost(t, l.project, libvirtAdmin{l, r}, wire)
	const keep = `keep = { size = "1GiB", path = "/keep" }`
	var id string
	stages := []struct {
		config string
		verify func()
	}{
		{l.tiny("ct", `disks = { `+keep+`, old = { size = "1GiB", path = "/old" } }`), func() {
			l.hasContainers("ct")
			id = l.lxc("domuuid", "ct")
			l.prints("ct", "echo kept | tee /note /keep/note", "kept")
		}},
		{l.tiny("ct", "name = \"db\"\n"+`disks = { `+keep+`, new = { size = "1GiB", path = "/new" } }`), func() {
			l.hasContainers("db")
			equal(t, "the id, and what starts with the host", l.lxc("domuuid", "db")+l.lxc("list", "--autostart", "--name"), id+"db")
			l.prints("db", "cat /note /keep/note; grep -c ' /new ' /proc/mounts", "kept\nkept\n1")
		}},
		{"", func() { l.hasContainers() }},
	}
	// The first life counts the writes of each stage, and each later one is cut short in all three.
	random, points := dice(t), make([][]int, len(stages))
	for life := 0; life == 0 || len(slices.Concat(points...)) > 0; life++ {
		for i, s := range stages {
			args := []string{"destroy", "-auto-approve"}
			if s.config != "" {
				l.write("%s", s.config)
				args = []string{"apply", "-auto-approve", "-allow-data-loss"}
			}
			at := point{write: -1}
			if len(points[i]) > 0 {
				at, points[i] = point{write: points[i][0]/2 + 1, late: points[i][0]%2 == 1}, points[i][1:]
			}
			first, writes, fired := h.strike(kill, at, args...)
			if life == 0 {
				points[i] = random.Perm(2*writes - 1)
			}
			if fired {
				t.Logf("stage %d was killed %s", i, at)
				l.run(args...)
			} else {
				first.exits(0)
			}
			if s.verify(); fired && s.config != "" {
				l.planIsEmpty()
			}
		}
	}
}
