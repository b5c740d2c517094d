//go:build linux

package e2e

import (
	"archive/zip"
	"debug/buildinfo"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/testbed"
)

const (
	releasedVersion = "1.2.3"
	platform        = runtime.GOOS + "_" + runtime.GOARCH
)

// workshop runs a developer's commands in one folder.
type workshop struct{ *project }

func newWorkshop(t *testing.T) workshop {
	t.Helper()
	path := os.Getenv("PATH")
	for _, tool := range []string{"go", "goreleaser"} {
		// The links in .tools/bin are out of sight in the clone.
		path = filepath.Dir(must(filepath.EvalSymlinks(testbed.Need(t, tool)))) + ":" + path
	}
	w := workshop{&project{t: t, dir: t.TempDir(), command: exec.Command, env: append(os.Environ(),
		"PATH="+path, "GNUPGHOME="+shortTempDir(t), "CHECKOUT="+must(filepath.Abs("..")), "GOGC=400", "GOPROXY=off",
		"GUESTFORM_OFFLINE=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "MAKEFLAGS=",
	)}}
	t.Cleanup(func() { w.sh("gpgconf --kill all") })
	return w
}

// inClone runs a script in the clone, which for that script alone is mounted over the checkout.
// That hides the checkout, and lets Go use what it has compiled at that path.
func (w workshop) inClone(script string) {
	w.t.Helper()
	w.sh(`unshare --mount sh -ec 'mount --bind guestform "$CHECKOUT"; cd "$CHECKOUT"; '"$1"`, script)
}

func (w workshop) sh(script string, args ...string) result {
	w.t.Helper()
	return w.exec("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...).exits(0)
}

// publish returns the URL of a repository that has the working tree under a release's tag.
// Its release is for this platform alone and without -trimpath, so that it compiles nothing twice.
func (w workshop) publish() string {
	w.t.Helper()
	config := string(must(os.ReadFile("../.goreleaser.yaml")))
	config = regexp.MustCompile(`targets: .*`).ReplaceAllString(config, "targets: ["+platform+"]")
	w.file("config", strings.Replace(config, "flags: [-trimpath]", "", 1))
	w.sh(`export GIT_DIR=$PWD/origin.git
		git init -q --bare
		export GIT_WORK_TREE=$CHECKOUT
		git add -A
		git update-index --cacheinfo "100644,$(git hash-object -w --stdin <config),.goreleaser.yaml"
		git -c user.name=Test -c user.email=test@example.com commit -qm Release
		git tag "v$1"`, releasedVersion)
	return "file://" + filepath.Join(w.dir, "origin.git")
}

// Each way to install, from a clone that is gone by the time that the program runs.
func TestInstalledOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	l, w := newLab(t, "tofu"), newWorkshop(t)
	prefix, root := filepath.Join(w.dir, "local"), filepath.Join(w.dir, "root")

	const clone, install = "git clone URL guestform", "make install"
	w.sh(`cat "$CHECKOUT/README.md"`).says(clone, install)
	w.sh(strings.Replace(clone, "URL", w.publish(), 1))
	w.inClone(install + " PREFIX=" + prefix)
	w.sh("gpg --batch --passphrase '' --quick-generate-key test@example.com ed25519")
	w.inClone("GPG_FINGERPRINT=test@example.com make release")
	w.sh("mv guestform/dist . && rm -rf guestform")
	w.hasReleaseFiles()

	t.Log("from source")
	hasSharedFiles(t, prefix, "man/man1/guestform.1", "zsh/site-functions/_guestform", "doc/guestform/LICENSE")
	l.startAnew(filepath.Join(prefix, "bin", "guestform"))
	l.mainJob(l.binary)
	l.run("install")
	l.exec(l.engine, "init").exits(0)
	l.mainJob(l.engine)

	t.Log("from the deb")
	w.sh(`mkdir -p root/var/lib/dpkg && dpkg --root="$PWD/root" --log=dpkg.log --path-include='/*' --install dist/cli/*.deb`)
	hasSharedFiles(t, filepath.Join(root, "usr"), "man/man1/guestform.1.gz", "zsh/vendor-completions/_guestform", "doc/guestform/copyright")
	w.sh("zcat root/usr/share/man/man1/guestform.1.gz").says(".TH guestform 1", "GUESTFORM_OFFLINE", "-allow-data-loss").omits("](", "|---")
	l.startAnew(filepath.Join(root, "usr", "bin", "guestform"))
	l.run("version").says("guestform v" + releasedVersion + " on " + platform)
	l.mainJob(l.binary)

	t.Log("from the provider's zip")
	mirror := t.TempDir()
	for _, address := range (engine.Provider{Source: "guestform/guestform"}).Addresses() {
		w.sh(`mkdir -p "$1" && cp dist/provider/*.zip "$1"`, filepath.Join(mirror, address))
	}
	l.exec(l.engine, "init", "-plugin-dir="+mirror).exits(0).says("guestform/guestform v" + releasedVersion)
	l.mainJob(l.engine)
}

// hasReleaseFiles checks dist for the names, sums and signatures that the registries ask for.
func (w workshop) hasReleaseFiles() {
	w.t.Helper()
	for dir, want := range map[string]struct {
		stem  string
		files []string
	}{
		"cli":      {"guestform_", []string{platform + ".deb", platform + ".rpm", platform + ".tar.gz"}},
		"provider": {"terraform-provider-guestform_", []string{platform + ".zip", "manifest.json"}},
	} {
		stem := want.stem + releasedVersion + "_"
		checked := w.sh(`cd "dist/$1" && gpg --verify "$2.sig" "$2" && sha256sum --check "$2" | sort`, dir, stem+"SHA256SUMS")
		equal(w.t, "checked in "+dir, checked.stdout, stem+strings.Join(want.files, ": OK\n"+stem)+": OK\n")
		equal(w.t, "files in "+dir, len(must(os.ReadDir(filepath.Join(w.dir, "dist", dir)))), len(want.files)+2)
	}
	w.sh(`cat dist/provider/*.sig`).omits("BEGIN PGP")
	w.sh(`cat dist/provider/*.json`).says(`"protocol_versions": ["6.0"]`)
	w.sh(`tar -tf dist/cli/*.tar.gz`).says("LICENSE", "THIRD_PARTY_NOTICES", "man/guestform.1", "completions/guestform.ps1", "docs/security.md")

	archive := must(zip.OpenReader(must(filepath.Glob(filepath.Join(w.dir, "dist", "provider", "*.zip")))[0]))
	defer archive.Close()
	equal(w.t, "the zip", strings.Join(must(fs.Glob(archive, "*")), " "), "LICENSE THIRD_PARTY_NOTICES terraform-provider-guestform_v"+releasedVersion)
}

// hasSharedFiles checks what is installed beside the program, and that each module in it has a notice.
func hasSharedFiles(t *testing.T, prefix string, own ...string) {
	t.Helper()
	for _, name := range slices.Concat(own, []string{"bash-completion/completions/guestform", "fish/vendor_completions.d/guestform.fish"}) {
		if info, err := os.Stat(filepath.Join(prefix, "share", name)); err != nil || info.Size() < 1000 {
			t.Errorf("%s is missing or empty: %v", name, err)
		}
	}
	notices := string(must(os.ReadFile(filepath.Join(prefix, "share", "doc", "guestform", "THIRD_PARTY_NOTICES"))))
	modules := must(buildinfo.ReadFile(filepath.Join(prefix, "bin", "guestform"))).Deps
	equal(t, "the program has modules", len(modules) > 0, true)
	for _, module := range modules {
		if !strings.Contains(notices, module.Path+" "+module.Version+": ") {
			t.Errorf("THIRD_PARTY_NOTICES lacks %s", module.Path)
		}
	}
}

// startAnew moves to a new user, and the project that program's `new` writes, with a machine that stays off.
func (l *lab) startAnew(program string) {
	l.t.Helper()
	l.project = newProject(l.t, "tofu", l.daemon.URI)
	l.binary = program
	l.run("new", "lab")
	l.dir = filepath.Join(l.dir, "lab")
	l.override("image = \""+l.image+"\"\nrunning = false", "main")
}

// mainJob makes, lists and destroys the starter's machine with guestform or a plain engine.
func (l *lab) mainJob(program string) {
	l.t.Helper()
	l.exec(program, "apply", "-auto-approve").exits(0).says("1 added")
	equal(l.t, "the machine", l.domain("lab").UUID, l.state("main").Attributes.ID)
	l.run("ls").says("lab vm stopped")
	l.exec(program, "plan", "-detailed-exitcode").exits(0)
	l.exec(program, "destroy", "-auto-approve").exits(0).says("1 destroyed")
	equal(l.t, "machines", l.virsh("list", "--all", "--name"), "")
}
