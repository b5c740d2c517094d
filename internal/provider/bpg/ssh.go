package bpg

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/nodessh"
)

func sshFields() dialect.Fields {
	setting := func(variable string) dialect.Field { return dialect.String().Env(variables("SSH_" + variable)...) }
	return dialect.Fields{
		"username":            setting("USERNAME"),
		"password":            setting("PASSWORD").Sensitive(),
		"private_key":         setting("PRIVATE_KEY").Sensitive(),
		"agent":               dialect.Bool().Env(variables("SSH_AGENT")...),
		"agent_socket":        dialect.String().Env(append([]string{"SSH_AUTH_SOCK"}, variables("SSH_AUTH_SOCK")...)...),
		"agent_forwarding":    dialect.Bool().Env(variables("SSH_AGENT_FORWARDING")...).UnsupportedValues("true"),
		"socks5_server":       setting("SOCKS5_SERVER").Unsupported(),
		"socks5_username":     setting("SOCKS5_USERNAME").Unsupported(),
		"socks5_password":     setting("SOCKS5_PASSWORD").Sensitive().Unsupported(),
		"node_address_source": dialect.String().Default("api").OneOf("api", "dns"),
		"node": dialect.Blocks(dialect.Fields{
			"name": dialect.String().Required(), "address": dialect.String().Required(), "port": dialect.Int().Default(22).Between(1, 65535),
		}),
	}
}

// sshLogin reads the provider's settings. The environment counts with or without an
// ssh block, and a login by password serves SSH too.
func sshLogin(provider dialect.Values) (nodessh.Config, error) {
	block, fields := provider.Block("ssh"), sshFields()
	text := func(name string) string {
		text := block.Text(name)
		for _, variable := range fields[name].Facts().Env {
			text = cmp.Or(text, os.Getenv(variable))
		}
		return text
	}
	on := func(name string) bool {
		on, _ := strconv.ParseBool(text(name)) // anything else is off
		return on
	}
	cfg := nodessh.Config{User: text("username"), Password: text("password"), PrivateKey: text("private_key")}
	if on("agent") {
		cfg.AgentSocket = text("agent_socket")
	}
	if api, err := login(provider); err == nil {
		user, _, _ := strings.Cut(api.User, "@")
		cfg.User, cfg.Password = cmp.Or(cfg.User, user), cmp.Or(cfg.Password, api.Password)
	}
	if text("socks5_server") != "" || on("agent_forwarding") {
		return cfg, errors.New("the environment asks for SSH through SOCKS5 or with agent forwarding, which guestform does not do: unset that, or add -upstream")
	}
	home, err := os.UserHomeDir()
	cfg.KnownHosts = filepath.Join(home, ".ssh", "known_hosts")
	return cfg, cmp.Or(err, cfg.Check())
}

// shellOf returns the way to the nodes, or why there is none.
func shellOf(c *dialect.Call) (nodessh.Client, error) {
	cfg, err := sshLogin(c.Settings)
	cfg.Notify = func(text string) { c.Warn("A new SSH host key", "%s", text) }
	cfg.Address = func(ctx context.Context, node string) (string, error) {
		for _, given := range c.Settings.Blocks("ssh.node") {
			if given.Text("name") == node {
				return net.JoinHostPort(given.Text("address"), given.Text("port")), nil
			}
		}
		if c.Settings.Text("ssh.node_address_source") == "dns" {
			return net.JoinHostPort(node, "22"), nil
		}
		host, err := pveguest.Driver(c).NodeAddress(ctx, node)
		return net.JoinHostPort(host, "22"), err
	}
	return nodessh.Client{Config: cfg, Shared: dialect.Shared(c.Session, nodessh.NewShared)}, err
}

// importImage copies an image that is stored as iso content into a new volume of a VM's, and returns that.
func importImage(ctx context.Context, c *dialect.Call, node string, vmid int, image, storage, format string) (string, error) {
	shell, err := shellOf(c)
	if err != nil {
		return "", err
	}
	return proxmox.ImportImage(ctx, shell, node, vmid, image, storage, format)
}
