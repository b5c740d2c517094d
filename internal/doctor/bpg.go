package doctor

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/project"
)

var cloudInitSlot = regexp.MustCompile(`^(ide[0-3]|sata[0-5]|scsi([12]?\d|30))?$`)

func (e *exam) checkBPG(r *project.Resource) {
	switch kind(r) {
	case "vm":
		e.checkAgentTimeout(r)
		e.checkInitialization(r)
		fallthrough
	case "container":
		for _, key := range r.Get("initialization", "user_account").Each("keys") {
			e.checkKeys(r, key)
		}
	case "file":
		e.checkSnippet(r)
	}
}

func (e *exam) checkAgentTimeout(r *project.Resource) {
	timeout := r.Get("agent", "timeout")
	text, ok := timeout.Text()
	if _, err := time.ParseDuration(text); !ok || err == nil || text == "" {
		return
	}
	fix := `Write a duration with its unit, such as "15m".`
	if _, bare := timeout.Number(); bare {
		fix = fmt.Sprintf(`Write "%ss" if seconds are meant; a variable that holds it needs type = string.`, text)
	}
	e.add(Error, AgentTimeout, timeout.At, fmt.Sprintf("The agent timeout of %s is %s, which is no duration.", r.Block(), text), setAt(timeout, fix))
}

func (e *exam) checkInitialization(r *project.Resource) {
	init := r.Get("initialization")
	if slot := init.Get("interface"); !cloudInitSlot.MatchString(slot.String()) {
		e.add(Error, CloudInitSlot, slot.At,
			fmt.Sprintf("initialization.interface of %s is %q. It is the slot of the cloud-init drive, and not a network interface.", r.Block(), slot),
			setAt(slot, `Write "ide2", or another of ide0 to ide3, sata0 to sata5 and scsi0 to scsi30, or leave it out.`))
	}
	if account := init.Get("user_account"); account.IsSet() && isGiven(init.Get("user_data_file_id")) {
		e.add(Warning, AccountOverridden, account.At, fmt.Sprintf("user_account of %s has no effect, as user_data_file_id replaces the user-data that it goes into.", r.Block()),
			"Put the user and keys in the snippet, or pass the snippet as vendor_data_file_id.")
	}
	for _, name := range []string{"user_data_file_id", "vendor_data_file_id", "network_data_file_id"} {
		for _, file := range e.snippetsOf(init.Get(name)) {
			if doc, ok := snippetText(file); ok && name == "network_data_file_id" {
				e.checkNetworkConfig(doc)
			} else if ok {
				e.checkUserData(doc)
			}
		}
	}
}

// isGiven reports whether v surely has a value: it is a text, or a resource's attribute.
func isGiven(v project.Value) bool { return v.String() != "" || len(v.Resources()) > 0 }

// snippetsOf returns the file resources that a volume id stands for.
func (e *exam) snippetsOf(id project.Value) []*project.Resource {
	const file = "proxmox_virtual_environment_file"
	if _, name, found := strings.Cut(id.String(), ":snippets/"); found {
		return slices.DeleteFunc(e.Managed(file), func(r *project.Resource) bool {
			return name != r.Get("source_raw", "file_name").String() && name != r.Get("source_file", "file_name").String() && name != path.Base(r.Get("source_file", "path").String())
		})
	}
	return slices.DeleteFunc(id.Resources(), func(r *project.Resource) bool { return r.Type != file })
}

func snippetText(file *project.Resource) (project.Document, bool) {
	if raw := file.Get("source_raw", "data"); raw.IsSet() {
		return raw.Document()
	}
	return file.Get("source_file", "path").File()
}

func (e *exam) checkSnippet(r *project.Resource) {
	if r.Get("content_type").String() != "snippets" {
		return
	}
	if doc, ok := snippetText(r); ok && strings.HasPrefix(strings.TrimSpace(doc.Text), "#cloud-config") && !strings.Contains(doc.Text, "ethernets") {
		e.checkUserData(doc)
	}
	// With a password, the provider logs in over SSH as the same user.
	if p := r.Provider; isGiven(p.Get("api_token")) && !p.Get("ssh", "username").IsSet() && !p.Get("username").IsSet() && os.Getenv("PROXMOX_VE_SSH_USERNAME")+os.Getenv("PM_VE_SSH_USERNAME") == "" {
		e.add(Warning, SnippetSSH, r.Get("content_type").At, fmt.Sprintf("%s is a snippet, which Proxmox's API cannot upload. It goes over SSH, and the provider has only a token.", r.Block()),
			fmt.Sprintf(`Add an ssh block with username = "root" and agent = true to the provider at %s, or set PROXMOX_VE_SSH_USERNAME.`, p.At))
	}
}
