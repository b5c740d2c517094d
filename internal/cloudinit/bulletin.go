package cloudinit

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// The reporter, guest/report.sh, sends bulletins of one fact to a line:
//
//	guestform<LENGTH INSTANCE BULLETIN INDEX/COUNT FACT>
//
// LENGTH counts the bytes from INSTANCE to the end of FACT, which exposes a
// line that other output has broken into. A bulletin is repeated under the
// same name, so its lines can be gathered from several damaged copies. FACT is
// "state STATE", "error JSON-STRING", "address MAC IP" or "key TYPE DATA".
const bulletinMark = "guestform<"

// What a bulletin says about the guest.
const (
	stateWaiting  = "waiting"  // cloud-init is at work
	stateDone     = "done"     // it has ended
	stateReboot   = "reboot"   // it has ended, and a reboot follows
	statePoweroff = "poweroff" // it has ended, and the guest turns itself off
	stateStopping = "stopping" // a shutdown has begun, and may be the cause of any errors
)

const maxBulletinLines = 64

type bulletin struct {
	state     string
	errors    []string
	addresses map[string][]netip.Addr
	hostKeys  []string
}

type bulletinLine struct {
	instance, bulletin string
	index, count       int
	fact               string
}

var bulletinPattern = regexp.MustCompile(`^(\S+) (\S+) (\d{1,2})/(\d{1,2}) (.+)$`)

func parseBulletinLine(line string) (bulletinLine, bool) {
	_, rest, _ := strings.Cut(line, bulletinMark)
	digits, rest, _ := strings.Cut(rest, " ")
	length, err := strconv.Atoi(digits)
	if err != nil || length < 0 || length >= len(rest) || rest[length] != '>' {
		return bulletinLine{}, false
	}
	m := bulletinPattern.FindStringSubmatch(rest[:length])
	if m == nil {
		return bulletinLine{}, false
	}
	index, _ := strconv.Atoi(m[3]) // the pattern admits digits only
	count, _ := strconv.Atoi(m[4])
	return bulletinLine{instance: m[1], bulletin: m[2], index: index, count: count, fact: m[5]},
		index >= 1 && index <= count && count <= maxBulletinLines
}

// inbox gathers the facts of bulletins by name and index.
type inbox map[string]map[int]string

// add returns the line's bulletin if it is now complete.
func (in inbox) add(line bulletinLine) (bulletin, bool) {
	if in[line.bulletin] == nil {
		in[line.bulletin] = map[int]string{}
	}
	facts := in[line.bulletin]
	facts[line.index] = line.fact

	b := bulletin{addresses: map[string][]netip.Addr{}}
	for i := 1; i <= line.count; i++ {
		fact, ok := facts[i]
		if !ok {
			return bulletin{}, false
		}
		switch kind, value, _ := strings.Cut(fact, " "); kind {
		case "state":
			b.state = value
		case "error":
			b.errors = append(b.errors, errorText(value))
		case "address":
			mac, address, _ := strings.Cut(value, " ")
			addAddress(b.addresses, mac, address)
		case "key":
			b.hostKeys = addHostKey(b.hostKeys, value)
		}
	}
	return b, true
}

// moduleErrorPattern matches the Python tuple in which cloud-init records a
// module and its exception.
var moduleErrorPattern = regexp.MustCompile(`(?s)^\('([\w-]+)', \w+\(['"]?(.*?)(?:['"]?\)\))?$`)

// errorText makes a readable line from an entry of result.json, which the
// reporter may have cut short.
func errorText(entry string) string {
	text := strings.TrimPrefix(entry, `"`)
	if json.Unmarshal([]byte(strings.TrimSuffix(entry, ",")), &text) != nil {
		text = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, " ").Replace(text) + "..."
	}
	if m := moduleErrorPattern.FindStringSubmatch(text); m != nil {
		text = moduleName(m[1]) + ": " + m[2]
	}
	return oneLine(string(CleanConsole([]byte(strings.ReplaceAll(text, `\n`, " ")))))
}

// moduleName evens out the spelling, which changed in cloud-init 23.
func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }
