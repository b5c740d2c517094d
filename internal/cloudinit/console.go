package cloudinit

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Outcome is how a boot stands. All but Booting are final.
type Outcome int

const (
	// Booting means that it is too early to tell.
	Booting Outcome = iota
	// Done means that cloud-init has finished without errors.
	Done
	// Failed means that cloud-init has finished with errors.
	Failed
	// NoSeed means that cloud-init ran without the seed.
	NoSeed
	// Stuck means that the boot has stopped and will not go on by itself.
	Stuck
)

// Report is what a serial console tells about a guest's latest boot.
type Report struct {
	Outcome Outcome
	// Stage is for progress: "starting", "firmware", "boot loader", "kernel",
	// "system", "cloud-init: local", "cloud-init: network", "cloud-init: config",
	// "cloud-init: final", "rebooting" or "finished".
	Stage string
	// Cause gives the likely cause and the fix. For Booting it is the best
	// guess should the wait time out, and for Done it is empty.
	Cause string
	// Errors and Warnings are mostly cloud-init's own words.
	Errors, Warnings []string
	// Addresses holds the addresses of global scope by lower-case MAC.
	Addresses map[string][]netip.Addr
	// HostKeys have the form "TYPE DATA".
	HostKeys []string
	// LoginPrompt can precede the end of cloud-init, and even its start.
	LoginPrompt   bool
	CloudInitSeen bool
}

// ReadConsole reads the serial console's output since power-on, which may span
// reboots and may end in the middle of a line. reporter says that the seed
// was not Verbatim. Without the reporter, a reboot that follows cloud-init's
// last line cannot be foreseen.
func ReadConsole(log []byte, instanceID string, reporter bool) Report {
	c := console{instanceID: instanceID, expectsReporter: reporter}
	for line := range strings.Lines(string(CleanConsole(log))) {
		c.read(strings.TrimSpace(line), strings.HasSuffix(line, "\n"))
	}

	r := Report{
		Stage:         cmp.Or(c.stage, stageStarting),
		Warnings:      c.warnings,
		Addresses:     c.addresses,
		HostKeys:      c.hostKeys,
		LoginPrompt:   c.loginPrompt,
		CloudInitSeen: c.cloudInitSeen,
	}
	r.Outcome, r.Errors, r.Cause = c.verdict()
	switch {
	case r.Outcome == Done || r.Outcome == Failed:
		r.Stage = stageFinished
	case r.Outcome == Booting && c.expectsReboot():
		r.Stage = stageRebooting
	}
	if r.Outcome == Done && (c.poweredOff || c.latest.state == statePoweroff) {
		r.Warnings = addOnce(r.Warnings, "the guest turns itself off after cloud-init")
	}
	return r
}

func (c *console) expectsReboot() bool {
	return c.goingDown || c.latest.state == stateReboot || c.latest.state == stateStopping
}

func (c *console) verdict() (outcome Outcome, errors []string, cause string) {
	// The reporter's word counts once it has been heard from in this boot.
	// If it never starts, cloud-init's own lines have to do.
	ended := c.finished && !c.reporterSeen
	switch state := c.latest.state; {
	case len(c.reportedErrors) > 0:
		return Failed, c.reportedErrors, failureCause(c.reportedErrors)
	case c.noSeed != "":
		return NoSeed, c.failures, c.noSeed
	case c.stuck != "":
		return Stuck, c.failures, c.stuck
	case ended && len(c.failures) > 0:
		return Failed, c.failures, failureCause(c.failures)
	case state == statePoweroff, (ended || state == stateDone) && !c.goingDown:
		return Done, nil, ""
	case c.poweredOff && (c.finished || state == stateDone):
		return Done, nil, ""
	case c.poweredOff:
		return Stuck, c.failures, "the guest turned itself off before cloud-init had finished; use power_state in user_data instead of a poweroff command"
	}
	return Booting, c.failures, c.guess()
}

func (c *console) guess() string {
	switch {
	case c.expectsReboot():
		return "the guest is due to reboot and has not come back; shorten the delay in power_state, or raise the timeout"
	case c.hint != "":
		return c.hint
	case c.finished:
		return "cloud-init has printed its last line, but no result has reached the serial port; run \"cloud-init status --long\" in the guest"
	case c.stage == stageFinal:
		return "cloud-init is still installing packages or running scripts; raise the timeout, and look in the guest's /var/log/cloud-init-output.log for a command that waits for input or for the network"
	case c.stage == stageLocal:
		return "the guest is probably waiting for its network; check that DHCP answers there, or set an address"
	case c.cloudInitSeen:
		return "cloud-init is still at work; raise the timeout, as guests without KVM need minutes, and check that the guest reaches what user_data refers to"
	case c.loginPrompt:
		return "the guest has booted, but cloud-init has not run: the image lacks it or cannot see the seed; use a cloud image, or set wait_for = \"address\""
	case c.stage == "":
		return "the guest has written nothing to its serial console; check that the image is a cloud image for this architecture and that firmware (bios or efi) suits it"
	case c.stage == stageFirmware, c.stage == stageLoader:
		return "no kernel has written to the serial console; check that firmware (bios or efi) suits the image, and that it is a cloud image and no installer"
	}
	return "the guest is still booting; raise the timeout, as guests without KVM need minutes"
}

func failureCause(errors []string) string {
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(errors, func(e string) bool { return containsAny(e, words...) })
	}
	const seeOutput = "; the guest's /var/log/cloud-init-output.log has the output"
	switch {
	case mentions("No space left"):
		return "the guest's disk is full; raise disk"
	case mentions("package_update_upgrade_install"):
		return "packages could not be installed; check their names, and that the guest has a route and DNS to its mirrors" + seeOutput
	case mentions("scripts_user", "scripts_vendor", "scripts_per_"):
		return "a script or the last runcmd command exited with an error; correct it" + seeOutput
	case mentions("bootcmd"):
		return "the last bootcmd command exited with an error; correct it" + seeOutput
	case mentions("users_groups"):
		return "a user or group could not be created; check user, and users and groups in user_data, against the accounts that the image already has"
	case mentions("write_files"):
		return "a file could not be written; check its path and encoding, and set defer: true if a package or users creates its owner"
	case mentions("locale"):
		return "the locale could not be set; choose one that the image has, or set locale: false in user_data"
	}
	return "cloud-init reported errors; correct the settings they name, with the guest's /var/log/cloud-init.log for details"
}
