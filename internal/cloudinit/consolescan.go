package cloudinit

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	stageStarting  = "starting"
	stageFirmware  = "firmware"
	stageLoader    = "boot loader"
	stageKernel    = "kernel"
	stageSystem    = "system"
	stageLocal     = "cloud-init: local"
	stageNetwork   = "cloud-init: network"
	stageConfig    = "cloud-init: config"
	stageFinal     = "cloud-init: final"
	stageRebooting = "rebooting"
	stageFinished  = "finished"
)

// maxMessages bounds the errors and the warnings of a report.
const maxMessages = 20

// console is what the lines read so far have shown.
type console struct {
	instanceID      string
	expectsReporter bool

	// These outlast a reboot, after which cloud-init does not repeat its work.
	reportedErrors []string
	warnings       []string
	hostKeys       []string
	panics         int

	boot
}

// boot is the part of console that starts afresh with each boot.
type boot struct {
	stage string
	// stuck, noSeed and hint are causes; only the hint is uncertain.
	stuck, noSeed, hint string
	failures            []string
	addresses           map[string][]netip.Addr

	inbox  inbox
	latest bulletin

	cloudInitSeen, reporterSeen bool
	inHostKeys                  bool
	finished, loginPrompt       bool
	goingDown, poweredOff       bool
	rebootsOnPanic              bool
}

var (
	// cloudInitPrefix is what the journal puts before cloud-init's output. Since
	// 24.3 a shell relays some of it.
	cloudInitPrefix = regexp.MustCompile(`^(?:\[ *[\d.]+\] )?(?:cloud-init|sh)\[\d+\]: ?`)
	kernelPrefix    = regexp.MustCompile(`^(?:\[ *[\d.]+\](?:\[ *[TC]\d+\])? )`)
	stagePattern    = regexp.MustCompile(`^Cloud-init v\. \S+ running '([a-z:-]+)' at `)
	finishedPattern = regexp.MustCompile(`Cloud-init v\. \S+ finished at .*\. Datasource (DataSource\w+).*\. +Up [\d.]+ seconds`)
	loggedPattern   = regexp.MustCompile(` - [\w.]+\[(?:WARNING|ERROR|CRITICAL)\]: (.+)`)
	modulePattern   = regexp.MustCompile(`^Running module ([\w-]+) \(.*\) failed`)
	loginPattern    = regexp.MustCompile(`^[\w.()-]+ login: *`)
)

// read takes one line; whole is false for a last line that may yet grow.
func (c *console) read(line string, whole bool) {
	if line == "" {
		return
	}
	if strings.Contains(line, " login:") && !strings.HasPrefix(line, "Last login:") {
		// The prompt ends in no newline, so the next output continues its line.
		if prompt := loginPattern.FindString(line); prompt != "" {
			line, c.loginPrompt = line[len(prompt):], true
			c.advance(stageSystem)
		}
	}
	if strings.Contains(line, bulletinMark) {
		c.readBulletin(line)
		return
	}

	// The output of the user's scripts can say anything, so what is known to
	// come through cloud-init is never taken for the kernel's or the firmware's.
	relayed := false
	if strings.Contains(line, "]:") {
		if prefix := cloudInitPrefix.FindString(line); prefix != "" {
			line, relayed = line[len(prefix):], true
		}
	}
	if whole {
		c.readCloudInit(line)
	}
	if !relayed {
		c.readSystem(line)
	}
}

func stageRank(stage string) int {
	return slices.Index([]string{stageFirmware, stageLoader, stageKernel, stageSystem, stageLocal, stageNetwork, stageConfig, stageFinal}, stage)
}

// advance moves on to a later stage, which shows that the boot was not stuck,
// except for the stages of cloud-init that run in emergency mode too.
func (c *console) advance(stage string) {
	if stageRank(stage) <= stageRank(c.stage) {
		return
	}
	c.stage = stage
	if stage != stageLocal && stage != stageNetwork {
		c.stuck = ""
	}
}

// begin is advance for a line that comes once per boot: seen out of turn, it
// marks a reboot.
func (c *console) begin(stage string) {
	if stageRank(stage) < stageRank(c.stage) {
		// A shutdown can make modules fail, so these are no longer certain.
		for _, failure := range c.failures {
			c.warnings = addOnce(c.warnings, "before a reboot, "+failure)
		}
		c.boot = boot{}
	}
	c.advance(stage)
}

func (c *console) readBulletin(text string) {
	line, ok := parseBulletinLine(text)
	if !ok || !c.expectsReporter {
		return
	}
	c.cloudInitSeen, c.reporterSeen = true, true
	if line.instance != c.instanceID {
		c.hint = fmt.Sprintf("the guest runs as instance %s and not %s, so it has read an older seed; stop and start it", line.instance, c.instanceID)
		return
	}
	if c.inbox == nil {
		c.inbox = inbox{}
	}
	b, complete := c.inbox.add(line)
	if !complete {
		return
	}

	// A kernel that keeps off the serial port leaves no other sign of a reboot.
	if b.state == stateWaiting && c.latest.state != "" && c.latest.state != stateWaiting {
		c.boot = boot{cloudInitSeen: true, reporterSeen: true}
	}
	c.latest = b
	c.advance(stageNetwork)
	if b.state == stateWaiting {
		return
	}
	if len(b.addresses) > 0 {
		c.addresses = b.addresses
	}
	for _, key := range b.hostKeys {
		c.hostKeys = addHostKey(c.hostKeys, key)
	}
	if b.state != stateStopping && len(b.errors) > 0 {
		c.reportedErrors = b.errors
	}
}

func (c *console) readCloudInit(line string) {
	switch {
	case strings.Contains(line, "Cloud-init v. "):
		c.readBanner(line)
	case strings.HasPrefix(line, "ci-info: |"):
		c.readAddressRow(line)
	case strings.Contains(line, " SSH HOST KEY KEYS-----"):
		c.inHostKeys = strings.Contains(line, "BEGIN")
	case c.inHostKeys && hasAnyPrefix(line, "ssh-", "ecdsa-"):
		c.hostKeys = addHostKey(c.hostKeys, line)
	case containsAny(line, "Cloud-init ", "Received signal ") && containsAny(line, "received SIGTERM", "SIGTERM resulting in exit"):
		c.goingDown = true
	case containsAny(line, "[WARNING]: ", "[ERROR]: ", "[CRITICAL]: "):
		if m := loggedPattern.FindStringSubmatch(line); m != nil {
			c.readWarning(m[1])
		}
	}
}

const seedUnseen = "the guest's cloud-init did not find its seed, so it has no user, keys or hostname; use an image whose datasource_list includes NoCloud and whose kernel can read the seed's drive"

func (c *console) readBanner(line string) {
	if m := stagePattern.FindStringSubmatch(line); m != nil {
		switch m[1] {
		case "init-local":
			if c.goingDown || c.finished {
				c.begin(stageLocal)
			}
			c.advance(stageLocal)
		case "init":
			c.advance(stageNetwork)
		case "modules:config":
			c.advance(stageConfig)
		case "modules:final":
			c.advance(stageFinal)
		}
		c.cloudInitSeen = true
	} else if m := finishedPattern.FindStringSubmatch(line); m != nil {
		c.advance(stageFinal)
		c.cloudInitSeen, c.finished = true, true
		if source := m[1]; source == "DataSourceNone" {
			c.noSeed = seedUnseen
		} else if !strings.HasPrefix(source, "DataSourceNoCloud") {
			c.noSeed = fmt.Sprintf("the guest's cloud-init used %s and not its seed; use the publisher's generic or NoCloud image", source)
		}
	}
}

func (c *console) readWarning(message string) {
	c.cloudInitSeen = true
	m := modulePattern.FindStringSubmatch(message)
	switch {
	case hasAnyPrefix(message, "Used fallback datasource", "No instance datasource found"):
		c.noSeed = seedUnseen
	case m != nil:
		c.fail("module " + moduleName(m[1]) + " failed")
	case hasAnyPrefix(message, "failed stage ", "Consuming user data failed"):
		c.fail(message)
	case strings.Contains(message, "/meta-data/instance-id"):
		c.hint = "the guest's cloud-init is asking for a cloud's metadata service, so it has not found its seed; use an image whose datasource_list includes NoCloud"
	default:
		c.warnings = addOnce(c.warnings, message)
	}
}

// fail records a failure, unless a shutdown may have caused it.
func (c *console) fail(message string) {
	if !c.goingDown {
		c.failures = addOnce(c.failures, message)
	}
}

// readAddressRow reads "| Device | Up | Address | Mask | Scope | Hw-Address |".
func (c *console) readAddressRow(line string) {
	cells := strings.Split(strings.ReplaceAll(line, " ", ""), "|")
	if len(cells) != 8 || (cells[5] != "global" && cells[5] != ".") {
		return
	}
	if c.addresses == nil {
		c.addresses = map[string][]netip.Addr{}
	}
	address, _, _ := strings.Cut(cells[3], "/")
	addAddress(c.addresses, cells[6], address)
}

func addAddress(addresses map[string][]netip.Addr, mac, text string) {
	mac = strings.ToLower(mac)
	address, err := netip.ParseAddr(text)
	if err == nil && address.IsGlobalUnicast() && macPattern.MatchString(mac) && !slices.Contains(addresses[mac], address) {
		addresses[mac] = append(addresses[mac], address)
	}
}

// addHostKey adds a key if it is intact, in place of an older one of its type.
func addHostKey(keys []string, line string) []string {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil {
		return keys
	}
	keys = slices.DeleteFunc(keys, func(old string) bool { return strings.HasPrefix(old, key.Type()+" ") })
	return append(keys, publicLine(key))
}

func addOnce(messages []string, message string) []string {
	if len(messages) >= maxMessages || slices.Contains(messages, message) {
		return messages
	}
	return append(messages, message)
}
