package engine

import (
	"regexp"
	"strings"
)

// ProviderAddress is a provider configuration, as a state names it. Its parts are
// spelt as in project.Provider.
type ProviderAddress struct{ Module, Source, Alias, Key string }

var providerForm = regexp.MustCompile(`^(.*\.)?provider\["(?:[^"]*/)?([^"/]+/[^"/]+)"\](?:\.([\w-]+)(\[.*\])?)?`)

// ParseProvider returns the zero value for text of another form.
func ParseProvider(text string) ProviderAddress {
	parts := providerForm.FindStringSubmatch(text)
	if parts == nil {
		return ProviderAddress{}
	}
	return ProviderAddress{parts[1], strings.ToLower(parts[2]), parts[3], parts[4]}
}

// SourceOf returns the source in a provider's address in a plan, such as "host/a/b".
func SourceOf(address string) string { return ParseProvider(`provider["` + address + `"]`).Source }
