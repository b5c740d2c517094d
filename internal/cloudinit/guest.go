package cloudinit

import (
	_ "embed" // for the scripts below
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	//go:embed guest/report.sh
	reportScript string
	//go:embed guest/launch.sh
	launchScript string
	//go:embed guest/account.sh
	accountScript string
)

// accountSetup is the work left for guest/account.sh.
type accountSetup struct {
	// name is empty when there is no account of ours.
	name string
	// keys are added to authorized_keys if cloud-init left them out.
	keys           []string
	keepShell      bool
	keepPrivileges bool
}

// yieldTo leaves alone what the user's own entry for the account decides.
func (a *accountSetup) yieldTo(own *yaml.Node) {
	a.keepShell = a.keepShell || get(own, "shell") != nil
	a.keepPrivileges = a.keepPrivileges || get(own, "sudo") != nil || get(own, "doas") != nil
}

func (a accountSetup) script() string {
	return fmt.Sprintf("#!/bin/sh\nuser=%s\nkeys=%s\nkeep_shell=%t\nkeep_privileges=%t\n%s",
		shellQuote(a.name), shellQuote(strings.Join(a.keys, "\n")), a.keepShell, a.keepPrivileges, compact(accountScript))
}

// bootScript runs early on every boot and never fails. It starts the reporter,
// and leaves the account's script where cloud-init runs it once per instance,
// ahead of the user's scripts.
func bootScript(account accountSetup) string {
	script := "(\n" + writeScript("/run/guestform", "report.sh", compact(reportScript)) + compact(launchScript)
	if account.name != "" {
		script += writeScript("/var/lib/cloud/instance/scripts", "00-guestform", account.script())
	}
	return script + ") || true\n"
}

func writeScript(dir, name, content string) string {
	return fmt.Sprintf("mkdir -p %[1]s\ncat >%[1]s/%[2]s <<'GUESTFORM_EOF'\n%[3]sGUESTFORM_EOF\nchmod 700 %[1]s/%[2]s\n", dir, name, content)
}

// compact drops comments and indentation, because an emulated guest parses
// its user-data slowly, and several times. It also undoes a checkout with CRLF.
func compact(script string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			out.WriteString(line + "\n")
		}
	}
	return out.String()
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
