package cloudinit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// configKeys returns the top-level keys that cloud-init 22.4 to 26 acts on,
// with the types each takes.
func configKeys() map[string]shape {
	keys := map[string]shape{}
	for accepted, names := range map[shape]string{
		shapeList: `bootcmd runcmd packages write_files mounts mount_default_fields fs_setup
			ssh_authorized_keys ssh_import_id ssh_genkeytypes ssh_key_console_blacklist ssh_fp_console_blacklist
			cloud_init_modules cloud_config_modules cloud_final_modules`,
		shapeMap: `ansible apk_repos apt autoinstall ca_certs ca-certs chef chpasswd device_aliases disk_setup drivers
			fan growpart grub_dpkg grub-dpkg keyboard landscape lxd mcollective output phone_home power_state puppet
			random_seed reporting resolv_conf rh_subscription rpi rsyslog salt_minion snap spacewalk ssh ssh_keys
			ssh_publish_hostkeys swap system_info ubuntu_advantage ubuntu_pro updates vendor_data yum_repos zypper`,
		shapeMap | shapeNull: `ntp wireguard`,
		shapeBool: `allow_public_ssh_keys apt_reboot_if_required apt_update apt_upgrade create_hostname_file
			disable_ec2_metadata disable_root manage_resolv_conf migrate no_ssh_fingerprints package_reboot_if_required
			package_update package_upgrade prefer_fqdn_over_hostname preserve_hostname ssh_deletekeys ssh_quiet_keygen`,
		shapeText: `authkey_hash byobu_by_default disable_root_opts final_message fqdn hostname locale_configfile
			password timezone yum_repo_dir`,
		shapeBool | shapeText:               `locale manage_etc_hosts resize_rootfs ssh_pwauth`,
		shapeBool | shapeNumber | shapeText: `apt_pipelining`,
		shapeNumber | shapeText:             `launch-index version`,
		shapeText | shapeList:               `merge_how merge_type`,
		shapeText | shapeMap:                `user`,
		shapeText | shapeList | shapeMap:    `users groups`,
	} {
		for _, name := range strings.Fields(names) {
			keys[name] = accepted
		}
	}
	return keys
}

func checkConfig(root *yaml.Node) []Problem {
	if root.Kind != yaml.MappingNode {
		return []Problem{errorAt(root.Line, fmt.Sprintf("a #cloud-config must be a mapping, and this is %s; write \"key: value\" lines with a space after the colon, and put commands under \"runcmd:\"", shapeOf(root)))}
	}
	return slices.Concat(
		checkConfigKeys(root, false),
		checkCommands("bootcmd", get(root, "bootcmd")),
		checkCommands("runcmd", get(root, "runcmd")),
		checkWriteFiles(get(root, "write_files")),
		checkUsers(get(root, "users")),
		checkAuthorizedKeys(get(root, "ssh_authorized_keys")),
	)
}

// checkConfigKeys checks the names and types at the top level. With
// allowForeign, a key that resembles none of cloud-init's passes.
func checkConfigKeys(root *yaml.Node, allowForeign bool) []Problem {
	known := configKeys()
	names := slices.Sorted(maps.Keys(known))
	var problems []Problem
	for key, value := range pairs(root) {
		if accepted, ok := known[key.Value]; ok {
			problems = append(problems, checkShape(key, value, accepted)...)
			continue
		}
		fix := "remove it, or indent it if it belongs to the key above"
		switch near := nearest(strings.ToLower(key.Value), names); {
		case key.Value == vyosCommands:
			fix = "for VyOS set cloud_init_defaults = false, as it ignores the user, keys and host key that guestform adds"
		case near != "":
			fix = fmt.Sprintf("did you mean %q?", near)
		case allowForeign:
			continue
		case key.Value == "network":
			fix = "put it in network_config"
		}
		problems = append(problems, warningAt(key.Line, fmt.Sprintf("cloud-init does not know %s and will ignore it; %s", describeKey(key), fix)))
	}
	return problems
}

// checkShape gives a warning where cloud-init copes with the wrong type, and
// an error where it does not.
func checkShape(key, value *yaml.Node, accepted shape) []Problem {
	found := shapeOf(value)
	if found&accepted != 0 {
		return nil
	}
	if found == shapeNull {
		return []Problem{warningAt(key.Line, fmt.Sprintf("%s has no value; give it one, indented below it, or remove it", describeKey(key)))}
	}

	_, isSwitch := truth(value)
	p := errorAt(key.Line, fmt.Sprintf("%s must be %s, but YAML reads its value as %s; ", describeKey(key), accepted&^shapeNull, found))
	switch {
	case accepted&shapeText != 0 && value.Kind == yaml.ScalarNode:
		p.Message += "put the value in quotes"
		p.Warning = found != shapeBool
	case accepted&shapeBool != 0:
		p.Message += "write true or false, without quotes"
		p.Warning = isSwitch
	case accepted&shapeList != 0:
		p.Message += "put each entry on its own line, after a dash and a space"
	case accepted&shapeMap != 0:
		p.Message += "put \"key: value\" lines below it, indented and without dashes"
	default:
		p.Message += "write one value after the colon"
	}
	return []Problem{p}
}

func checkCommands(name string, commands *yaml.Node) []Problem {
	var problems []Problem
	for _, command := range items(commands) {
		if found := shapeOf(command); found&(shapeText|shapeList|shapeNull) == 0 {
			problems = append(problems, errorAt(command.Line, fmt.Sprintf("YAML reads this %s entry as %s, and cloud-init would run none of the commands; put the whole command in quotes", name, found)))
		}
	}
	return problems
}

func checkWriteFiles(files *yaml.Node) []Problem {
	var problems []Problem
	for _, file := range items(files) {
		if shapeOf(get(file, "path")) != shapeText {
			problems = append(problems, errorAt(file.Line, "this write_files entry has no path; add \"path:\", and give each file one dash only"))
		}
		if content := get(file, "content"); shapeOf(content)&(shapeText|shapeNull) == 0 {
			problems = append(problems, errorAt(content.Line, fmt.Sprintf("a file's content must be text, but YAML reads this as %s; write \"content: |\" and indent the text below it", shapeOf(content))))
		}
		if mode := get(file, "permissions"); shapeOf(mode) == shapeNumber && !strings.HasPrefix(mode.Value, "0") {
			problems = append(problems, warningAt(mode.Line, "permissions without a leading zero are read as a decimal number; write them in quotes, like \"0644\""))
		}
	}
	return problems
}

func checkUsers(users *yaml.Node) []Problem {
	var problems []Problem
	for _, user := range items(users) {
		switch found := shapeOf(user); {
		case found&(shapeText|shapeList|shapeMap) == 0:
			problems = append(problems, errorAt(user.Line, fmt.Sprintf("this users entry is %s, and cloud-init would create no user at all; write a name in quotes, or a mapping with \"name:\"", found)))
		case found == shapeMap && get(user, "name") == nil && get(user, "snapuser") == nil:
			problems = append(problems, warningAt(user.Line, "this users entry has no name, so it changes the image's default user; add \"name:\", and give each user one dash only"))
		}
		problems = append(problems, checkAuthorizedKeys(authorizedKeysOf(user))...)
	}
	return problems
}

func checkAuthorizedKeys(keys *yaml.Node) []Problem {
	var problems []Problem
	for _, key := range items(keys) {
		if shapeOf(key) != shapeText {
			problems = append(problems, errorAt(key.Line, fmt.Sprintf("an authorized key must be text, but this entry is %s; put the whole key in quotes", shapeOf(key))))
		} else if isPrivateKey(key.Value) {
			problems = append(problems, errorAt(key.Line, "this authorized key "+privateKeyMessage))
		} else if _, err := parseKeys([]string{key.Value}); err != nil {
			problems = append(problems, warningAt(key.Line, "this is not a complete OpenSSH public key, so nobody can log in with it; copy the one line of the .pub file"))
		}
	}
	return problems
}
