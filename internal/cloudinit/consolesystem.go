package cloudinit

import "strings"

const (
	causeNotBootable = "the firmware found nothing to boot on the disk; switch firmware between \"bios\" and \"efi\", and check that the image is a whole disk for this architecture"
	causeOldCPU      = "the image needs a newer CPU than the guest was given; run it with KVM on a newer host, choose a CPU model of the x86-64 level it names, or use another image"
	causeMemory      = "the guest ran out of memory; raise memory"
)

// readSystem reads what the firmware, the kernel and the init system print.
func (c *console) readSystem(line string) {
	fromKernel := false
	if strings.HasPrefix(line, "[") {
		if prefix := kernelPrefix.FindString(line); prefix != "" {
			line, fromKernel = line[len(prefix):], true
		}
	}
	c.readProgress(line, fromKernel)
	c.readUnit(line)
	if cause := c.deadEnd(line, fromKernel); cause != "" && c.stuck == "" {
		c.stuck = cause // the first is the cause, and the rest follow from it
	}

	switch {
	case strings.HasPrefix(line, "Out of memory: Kill"):
		c.hint = causeMemory
		c.warnings = addOnce(c.warnings, "the guest ran out of memory and killed a process")
	case hasAnyPrefix(line, "Initramfs unpacking failed: write error", "error: out of memory"):
		c.hint = causeMemory
	case c.beforeKernel() && containsAny(line, ": Access Denied", "Security Violation", "bad shim signature"):
		c.hint = "Secure Boot refused the image's boot loader or kernel; set firmware = \"efi\""
	}
}

func (c *console) beforeKernel() bool { return stageRank(c.stage) < stageRank(stageKernel) }

func (c *console) readProgress(line string, fromKernel bool) {
	switch {
	case hasAnyPrefix(line, "SeaBIOS (version", "UEFI firmware (version", "BdsDxe: "):
		c.begin(stageFirmware)
	case hasAnyPrefix(line, "GNU GRUB ", "Welcome to GRUB", "Booting `", "SYSLINUX ", "Loading initial ramdisk"):
		c.begin(stageLoader)
	case fromKernel && strings.HasPrefix(line, "Linux version "):
		c.begin(stageKernel)
	case hasAnyPrefix(line, "[  OK  ] ", "systemd[1]: ", "OpenRC "):
		c.advance(stageSystem)
	case hasAnyPrefix(line, "reboot: Power down", "reboot: System halted"):
		c.goingDown, c.poweredOff = true, true
	case hasAnyPrefix(line, "reboot: Restarting system", "systemd-shutdown[1]: ", "The system is going down"):
		c.goingDown = true
	case fromKernel:
		c.advance(stageKernel)
		if strings.HasPrefix(line, "Kernel command line: ") {
			c.rebootsOnPanic = strings.Contains(line, " panic=") && !strings.Contains(line, " panic=0")
		}
	}
}

// readUnit reads systemd's status lines, which name a unit by its file, its
// description or both, and may shorten either.
func (c *console) readUnit(line string) {
	unit, failed := strings.CutPrefix(line, "[FAILED] Failed to start ")
	if !failed && !strings.HasPrefix(line, "[  OK  ] ") {
		return
	}
	isFinal := containsAny(line, "cloud-final", "Execute cloud user/final scripts", "Cloud-init: Final Stage")
	switch {
	case strings.Contains(line, "] Stopped target ") && containsAny(line, "multi-user", "Multi-User", "cloud-config", "Cloud-config", "Cloud-init"):
		c.goingDown = true
	case failed && (isFinal || containsAny(unit, "cloud-init", "cloud-config", "Cloud-init: ", "Initial cloud-init job", "specified in cloud-config")):
		if len(c.failures) == 0 {
			c.fail("a unit of cloud-init failed: " + strings.TrimSuffix(unit, "."))
		}
	case isFinal && strings.Contains(line, "] Finished "),
		strings.Contains(line, "] Reached target ") && containsAny(line, "cloud-init.target", "Cloud-init target"):
		// A final_message of the user's takes the place of the finished line.
		// A failed final unit proves less, since a shutdown fails it too.
		c.finished = c.finished || (c.stage == stageFinal && !c.goingDown)
	}
}

// deadEnd returns a cause if the line shows that the boot cannot go on.
func (c *console) deadEnd(line string, fromKernel bool) string {
	if c.beforeKernel() {
		switch {
		case hasAnyPrefix(line, "No bootable device", "BdsDxe: No bootable option or device was found"):
			return c.hintOr(causeNotBootable)
		case strings.HasPrefix(line, "Shell>"):
			// The shell runs a startup.nsh, if there is one, without a bare prompt.
			if line == "Shell>" {
				return c.hintOr(causeNotBootable)
			}
		case hasAnyPrefix(line, "grub rescue>", "grub>", "Failed to boot both default and fallback entries"):
			return c.hintOr("GRUB cannot find its files or the kernel; check that the image is complete, and that firmware (bios or efi) suits it")
		case strings.HasPrefix(line, "This kernel requires "):
			return causeOldCPU
		}
	}
	// Without a journal, output of the user's scripts has no prefix to tell it by.
	if !c.cloudInitSeen {
		switch {
		case strings.HasPrefix(line, "Fatal glibc error: CPU "), strings.HasSuffix(line, "CPU ISA level is lower than required"):
			return causeOldCPU
		case hasAnyPrefix(line, "(initramfs)", "dracut:/#", "Launching initramfs emergency recovery shell", "Entering emergency mode. Exit the shell"):
			return c.hintOr("the guest cannot find or mount its root file system; use a cloud image, which has the virtio drivers, and check that it is complete")
		}
	}
	if hasAnyPrefix(line, "You are in emergency mode", "Give root password for maintenance", "Cannot open access to console, the root account is locked") {
		return "the guest is in emergency mode, usually because a file system in /etc/fstab cannot be mounted; attach the missing disk, or add nofail to its entry in mounts"
	}
	if reason, ok := strings.CutPrefix(line, "Kernel panic - not syncing: "); ok && (fromKernel || !c.cloudInitSeen) {
		return c.panicCause(reason)
	}
	return ""
}

func (c *console) panicCause(reason string) string {
	c.panics++
	switch {
	case containsAny(reason, "deadlocked on memory", "Out of memory"):
		return causeMemory
	case c.rebootsOnPanic && c.panics == 1:
		// Ubuntu first tries to boot without its initramfs, and panics to try again with it.
		return ""
	case strings.Contains(reason, "Unable to mount root fs"):
		return c.hintOr("the kernel cannot mount its root file system; raise memory if it is below 512 MiB, and check that the image is a complete cloud image")
	}
	return c.hintOr("the guest's kernel panicked; check that the image is complete and made for this architecture and CPU")
}

// hintOr prefers what an earlier line has suggested to a general cause.
func (c *console) hintOr(cause string) string {
	if c.hint != "" {
		return c.hint
	}
	return cause
}
