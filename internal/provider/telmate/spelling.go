package telmate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/size"
)

func numberOf(key string) string { return key[len(pveguest.FamilyOf(key)):] }

// bytesOf reads a disk's size. A bare number is of GiB.
func bytesOf(text string) size.Bytes {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "G"
	}
	return pveguest.Bytes(text)
}

func inBytes(text string) string { return fmt.Sprint(int64(bytesOf(text))) }

// inUnits spells a number of bytes in the largest of the units that divides it.
func inUnits(units string) func(string) string {
	return func(text string) string {
		n, unit := pveguest.Bytes(text)/1024, 0
		for ; n > 0 && n%1024 == 0 && unit < len(units)-1; unit++ {
			n /= 1024
		}
		return fmt.Sprintf("%d%c", int64(n), units[unit])
	}
}

func sizeRow(units string) row {
	r := text("size").as(sizeOption).spelt(inBytes, inUnits(units))
	return r.declared(r.field.Check(func(text string) error {
		if bytesOf(text) == 0 && strings.Trim(text, "0KMGT") != "" {
			return fmt.Errorf(`%q is not a size: write one such as "20G" or "512M"`, text)
		}
		return nil
	}))
}

func macRow(name string) row {
	r := text(name).as(name).is(computed)
	return r.declared(r.field.Check(func(text string) error {
		if _, err := net.ParseMAC(text); err != nil && text != "" {
			return errors.New(`write a MAC such as "BC:24:11:00:00:01", or leave it out: the one that Proxmox chooses is then kept for good`)
		}
		return nil
	}))
}

// positive leaves out a number that stands for none.
func positive(text string) string {
	if text == "0" || strings.HasPrefix(text, "-") {
		return ""
	}
	return text
}

func joinedBy(separator string) func(string) string {
	return func(text string) string { return strings.Join(pveguest.Words(text), separator) }
}

// translated looks a text up in a table of pairs, from left to right and back.
func translated(pairs ...string) (write, read func(string) string) {
	there, back := map[string]string{}, map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		there[pairs[i]], back[pairs[i+1]] = pairs[i+1], pairs[i]
	}
	return func(text string) string { return cmp.Or(there[text], text) }, func(text string) string { return cmp.Or(back[text], text) }
}

// keysAsWritten and keysByLine are the ways in which 2.x and 3.x store SSH keys.
func keysAsWritten(text string) string {
	if strings.TrimSpace(text) == "" {
		return ""
	}
	return proxmox.EncodeSSHKeys(text + "\n")
}

func keysByLine(text string) string {
	var keys string
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			keys += strings.Join(words, " ") + "\n"
		}
	}
	return proxmox.EncodeSSHKeys(keys)
}

func inHex(text string) string { return "0x" + strings.TrimPrefix(strings.ToLower(text), "0x") }
