package bpg

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
)

func sshFields() dialect.Fields {
	setting := func(variable string) dialect.Field { return dialect.String().Env(variables("SSH_" + variable)...) }
	return dialect.Fields{
		"username":            setting("USERNAME"),
		"password":            setting("PASSWORD").Sensitive(),
		"private_key":         setting("PRIVATE_KEY").Sensitive(),
		"agent":               dialect.Bool().Env(variables("SSH_AGENT")...),
		"agent_socket":        dialect.String().Env(append([]string{"SSH_AUTH_SOCK"}, variables("SSH_AUTH_SOCK")...)...),
		"agent_forwarding":    dialect.Bool().Env(variables("SSH_AGENT_FORWARDING")...),
		"socks5_server":       setting("SOCKS5_SERVER"),
		"socks5_username":     setting("SOCKS5_USERNAME"),
		"socks5_password":     setting("SOCKS5_PASSWORD").Sensitive(),
		"node_address_source": dialect.String().Default("api").OneOf("api", "dns"),
		"node": dialect.Blocks(dialect.Fields{
			"name": dialect.String().Required(), "address": dialect.String().Required(), "port": dialect.Int().Default(22).Between(1, 65535),
		}),
	}
}

// sshSettings say how to log in to a node, for what its API cannot do.
type sshSettings struct {
	user, password, privateKey string
	agent, forwardAgent        bool
	agentSocket                string

	socksServer, socksUser, socksPassword string
	// byDNS finds a node that nodes lacks by its name, and not by asking the API for its address.
	byDNS bool
	nodes map[string]sshNode
}

type sshNode struct {
	address string
	port    int
}

// sshSettingsOf reads the provider's settings. The environment counts with or without an
// ssh block, and a login by password serves SSH too.
func sshSettingsOf(provider dialect.Values) sshSettings {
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
	s := sshSettings{
		user: text("username"), password: text("password"), privateKey: text("private_key"),
		agent: on("agent"), forwardAgent: on("agent_forwarding"), agentSocket: text("agent_socket"),
		socksServer: text("socks5_server"), socksUser: text("socks5_username"), socksPassword: text("socks5_password"),
		byDNS: text("node_address_source") == "dns", nodes: map[string]sshNode{},
	}
	if api, err := login(provider); err == nil {
		user, _, _ := strings.Cut(api.User, "@")
		s.user, s.password = cmp.Or(s.user, user), cmp.Or(s.password, api.Password)
	}
	for _, node := range block.Blocks("node") {
		s.nodes[node.Text("name")] = sshNode{address: node.Text("address"), port: node.Int("port")}
	}
	return s
}
