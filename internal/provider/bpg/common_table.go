package bpg

import (
	"math"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
)

const maxMemory = 1 << 28

// commonRows are those that VMs and containers share.
func commonRows() []arg {
	return []arg{
		text("node_name").required().note("An edit migrates the guest. One that was moved by other means stays where it is."),
		whole("vm_id").is(computed).check(checkVMID),
		flag("started").or(true).in(runningKey).is(always),
		flag("template").or(false).in("template"),
		list("tags", ";", dialect.String().Check(tag())).in("tags").means(tagSet).spelt(sortedWords, sortedWords),
		block("startup",
			whole("order").or(-1).as("order").is(lazy),
			whole("up_delay").or(-1).as("up").is(lazy),
			whole("down_delay").or(-1).as("down").is(lazy),
		).in("startup"),
		seconds("timeout_clone", 1800),
		seconds("timeout_create", 1800),
	}
}

func seconds(name string, def int) arg { return whole(name).or(def).between(0, math.MaxInt32) }

func description(stored func(string) string) arg {
	return text("description").or("").in("description").means(vmNotes).spelt(vmNotes, stored).declared(func(f dialect.Field) dialect.Field {
		return f.With(func(s *schema.Schema) { s.StateFunc = func(v any) string { return stored(dialect.TreeOf(v).Text()) } })
	})
}

func poolID() arg {
	return text("pool_id").or("").in(poolKey).is(always).coveredBy(anyIfUnset).note("Without it, the guest stays in whatever pool it is in.")
}

func cloneBlock(more ...arg) arg {
	return block("clone", append(more,
		whole("vm_id").required().check(checkVMID).is(born|remakes),
		flag("full").or(true).is(born|remakes),
		text("datastore_id").or("").is(born),
		text("node_name").or("").note("The template is found on whichever node it is."),
	)...).is(kept | remakes).note("A change to vm_id or full replaces the guest, unless that was imported.")
}

func macRow(option string) arg {
	return text("mac_address").as(option).is(computed).means(strings.ToUpper).check(macAddress())
}

func dnsBlock(more ...arg) arg {
	return block("dns", append(more,
		text("domain").or("").in("searchdomain").means(spaced),
		list("servers", " ", dialect.String().Check(checkIP)).in("nameserver"),
	)...)
}

func ipConfigBlocks(most int, key string) arg {
	return blocks("ip_config", most,
		block("ipv4", text("gateway").or("").as("gw").check(checkGateway(4)), text("address").or("").as("ip").check(checkAddress(4, "dhcp", "manual"))),
		block("ipv6", text("gateway").or("").as("gw6").check(checkGateway(6)), text("address").or("").as("ip6").check(checkAddress(6, "dhcp", "auto", "manual"))),
	).in(key)
}

func waitForIP(more ...arg) arg {
	return block("wait_for_ip", append(more, flag("ipv4").or(false), flag("ipv6").or(false))...)
}
