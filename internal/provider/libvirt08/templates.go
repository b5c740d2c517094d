package libvirt08

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strconv"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
)

// digestID is the id of a data source that has read this text.
func digestID(text string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(text))), 10)
}

func checkAddress(text string) error {
	if _, err := netip.ParseAddr(text); err != nil && text != "" {
		return fmt.Errorf("%q is not an IP address: write one such as 10.0.0.5, with no prefix length", text)
	}
	return nil
}

// templates are the data sources that turn their arguments into a map, for a network's dynamic blocks.
func templates() []*dialect.Resource {
	text := dialect.String()
	return []*dialect.Resource{
		template("libvirt_network_dns_host_template", dialect.Fields{"ip": text.Required().Check(checkAddress), "hostname": text.Required()}),
		template("libvirt_network_dns_srv_template", dialect.Fields{
			"service": text.Required(), "protocol": text.Required(), "domain": text, "target": text, "port": text, "weight": text, "priority": text,
		}),
		template("libvirt_network_dnsmasq_options_template", dialect.Fields{"option_name": text.Required(), "option_value": text}),
	}
}

func template(name string, arguments dialect.Fields) *dialect.Resource {
	return &dialect.Resource{
		Names: []string{name}, Fields: arguments.And(dialect.Fields{"rendered": dialect.Map(dialect.String()).Output()}),
		Read: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			rendered := map[string]string{}
			for argument := range arguments {
				if value := dialect.Of(d).Text(argument); value != "" {
					rendered[argument] = value
				}
			}
			if address, err := netip.ParseAddr(rendered["ip"]); err == nil {
				rendered["ip"] = address.String()
			}
			d.SetId(digestID(fmt.Sprint(rendered)))
			return d.Set("rendered", rendered)
		},
	}
}
