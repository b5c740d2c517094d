package access

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/durable"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// option is one line of an ssh configuration.
type option struct{ key, value string }

// Args returns the arguments of ssh that log in to m, ending in the destination.
func Args(project owner.Project, m machine.Machine) ([]string, error) {
	if err := prepare(project, m); err != nil {
		return nil, err
	}
	return arguments(m, options(project, m, local())), nil
}

// Login is what a program that runs ssh itself needs beyond the user, host and port.
type Login struct {
	// Options are arguments of ssh, and Keys the private keys' files among them.
	Options, Keys []string
}

// Prepare returns the Login to m.
func Prepare(project owner.Project, m machine.Machine) (Login, error) {
	if err := prepare(project, m); err != nil {
		return Login{}, err
	}
	return Login{flags(options(project, m, local())), identities(project, m.SSH.Keys)}, nil
}

// spelling is how options write a path, and the words of a ProxyCommand.
type spelling struct {
	path    func(string) string
	command func([]string) string
}

// local is the spelling for this computer's ssh, which on Windows runs a ProxyCommand with no shell.
func local() spelling {
	if runtime.GOOS == "windows" {
		return spelling{filepath.ToSlash, wording.WindowsCommand}
	}
	return spelling{filepath.ToSlash, wording.ShellCommand}
}

// Config returns the block of an ssh configuration file that logs in to m.
func Config(project owner.Project, m machine.Machine) (string, error) {
	if err := prepare(project, m); err != nil {
		return "", err
	}
	lines := []option{{"HostName", m.SSH.Host.String()}, {"Port", strconv.Itoa(m.SSH.Port)}}
	if m.SSH.User != "" {
		lines = append(lines, option{"User", m.SSH.User})
	}
	block := "Host " + configWord(m.Name) + "\n"
	for _, line := range append(lines, options(project, m, local())...) {
		block += "  " + line.key + " " + line.value + "\n"
	}
	return block, nil
}

// Command returns a shell command that logs in to m from the project's folder,
// or "" while there is no way to m. It goes into state that others may share, so
// its paths are relative to that folder or to the home directory.
func Command(project owner.Project, m machine.Machine) string {
	if !m.SSH.Host.IsValid() || m.SSH.Jump != nil && m.SSH.Jump.Fault != nil {
		return ""
	}
	portable := func(path string) string {
		if rel, err := filepath.Rel(project.Dir, path); err == nil && filepath.IsLocal(rel) {
			return filepath.ToSlash(rel)
		}
		return "~/.ssh/" + filepath.Base(path)
	}
	return wording.ShellCommand(append([]string{"ssh"}, arguments(m, options(project, m, spelling{portable, wording.ShellCommand}))...))
}

// Reaches reports whether command, from an earlier Command, still leads to m.
func Reaches(command string, m machine.Machine) bool {
	return m.SSH.Host.IsValid() && leadsThrough(command, m) && strings.HasSuffix(command, " "+wording.ShellCommand(arguments(m, nil)))
}

// Pin writes m's host key where Args, Config and Command look for it.
func Pin(project owner.Project, m machine.Machine) error {
	if m.SSH.HostKey == "" {
		// ssh records the first key that it sees, and needs a folder for it.
		if err := project.Prepare(); err != nil {
			return err
		}
		return os.MkdirAll(filepath.Dir(knownHosts(project, m.ID)), 0o700)
	}
	line := []byte(hostAlias(m) + " " + m.SSH.HostKey + "\n")
	if old, err := os.ReadFile(knownHosts(project, m.ID)); err == nil && bytes.Equal(old, line) {
		return nil
	}
	if err := project.Prepare(); err != nil {
		return err
	}
	return durable.Write(knownHosts(project, m.ID), line, 0o600)
}

// Unpin forgets the host key of the machine with this id.
func Unpin(project owner.Project, id string) { _ = os.Remove(knownHosts(project, id)) }

func prepare(project owner.Project, m machine.Machine) error {
	if !m.SSH.Host.IsValid() {
		return fmt.Errorf("machine %q has no known address: if it is still booting, watch it with `guestform logs -f %s`", m.Name, m.Name)
	}
	if jump := m.SSH.Jump; jump != nil && jump.Fault != nil {
		return fmt.Errorf("machine %q cannot be reached: %w", m.Name, jump.Fault)
	} else if jump != nil && jump.Machine != nil {
		if err := prepare(project, *jump.Machine); err != nil {
			return err
		}
	}
	return Pin(project, m)
}

func knownHosts(project owner.Project, id string) string {
	return project.Path("known_hosts", filepath.Base(id))
}

// hostAlias stands for the address in the known-hosts file, so that a changed
// address changes nothing there.
func hostAlias(m machine.Machine) string { return "guestform-" + m.ID }

func options(project owner.Project, m machine.Machine, spell spelling) []option {
	// ssh expands % in paths.
	path := func(p string) string { return configWord(strings.ReplaceAll(spell.path(p), "%", "%%")) }
	strict := "yes"
	if m.SSH.HostKey == "" {
		strict = "accept-new"
	}
	opts := []option{
		{"HostKeyAlias", hostAlias(m)},
		{"UserKnownHostsFile", path(knownHosts(project, m.ID))},
		{"StrictHostKeyChecking", strict},
	}
	for _, file := range identities(project, m.SSH.Keys) {
		opts = append(opts, option{"IdentityFile", path(file)})
	}
	if m.SSH.Jump != nil {
		opts = append(opts, hop(project, *m.SSH.Jump, spell))
	} else if len(m.SSH.ProxyCommand) > 0 {
		opts = append(opts, option{"ProxyCommand", spell.command(m.SSH.ProxyCommand)})
	}
	return opts
}

func flags(opts []option) (args []string) {
	for _, opt := range opts {
		args = append(args, "-o", opt.key+"="+opt.value)
	}
	return args
}

func arguments(m machine.Machine, opts []option) []string {
	destination := m.SSH.Host.String()
	if m.SSH.User != "" {
		destination = m.SSH.User + "@" + destination
	}
	return append(flags(opts), "-p", strconv.Itoa(m.SSH.Port), destination)
}

// configWord quotes a word for ssh's configuration syntax.
func configWord(word string) string {
	if !strings.ContainsAny(word, " \t\"'#") {
		return word
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `"`
}
