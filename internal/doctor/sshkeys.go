package doctor

import (
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/project"
)

// checkKeys checks public keys that go to Proxmox, a line for each.
func (e *exam) checkKeys(r *project.Resource, v project.Value) {
	doc, ok := v.Document()
	if !ok {
		return
	}
	if _, err := cloudinit.NormalizeKeys([]string{doc.Text}); err != nil && !doc.Partial() {
		cause, fix := causeAndFix(strings.TrimPrefix(err.Error(), "SSH key 1 "), "Use the one line of your .pub file.", "; ")
		e.add(Error, SSHKey, v.At, fmt.Sprintf("Proxmox refuses the SSH key of %s, which %s.", r.Block(), cause), setAt(v, fix))
	}
	for i, line := range strings.Split(doc.Text, "\n") {
		if key := strings.TrimLeft(line, " \t"); key != line && strings.TrimSpace(key) != "" {
			e.add(Warning, SSHKey, doc.Locate(i+1), fmt.Sprintf("The SSH key of %s is indented, and the spaces go to Proxmox as part of it.", r.Block()),
				"Start the heredoc with <<- instead of <<, or give the key without one.")
			return
		}
	}
}

// isKeyData reports whether text is the middle field of a public key.
func isKeyData(text string) bool {
	data, err := base64.StdEncoding.DecodeString(text)
	if err == nil {
		_, err = ssh.ParsePublicKey(data)
	}
	return err == nil
}
