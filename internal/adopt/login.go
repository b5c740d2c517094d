package adopt

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
)

// login is how to reach a hypervisor.
type login struct {
	project.Login
	// block is the provider block that it was read from, if there is one.
	block project.Value
	// arguments and advice are as in site, but for the URL.
	arguments []string
	advice    string
}

func (l login) unknownPlaces() (places []string) {
	for _, name := range l.Unknown {
		places = append(places, name+" at "+l.block.Get(name).At.String())
	}
	return places
}

func (l login) unknownURL() error {
	return fmt.Errorf("adopt cannot work out %s: give its variables with -var or -var-file, or the hypervisor's address with -url. "+
		"`guestform doctor -offline` shows any fault in the files", l.unknownPlaces()[0])
}

// providerAt returns the provider block at an address, or else an empty configuration.
func (a *adoption) providerAt(address engine.ProviderAddress) *project.Provider {
	for _, p := range a.config.Providers {
		// One whose for_each is unknown stands for every key.
		if p.IsBlock() && p.Module == address.Module && a.isSource(p, address.Source) && p.Alias == address.Alias && (p.Key == address.Key || p.Key == "[*]" && address.Key != "") {
			return p
		}
	}
	return &project.Provider{}
}

// isSource also takes a block whose module has yet to name the source.
func (a *adoption) isSource(p *project.Provider, source string) bool {
	name, required := a.config.ProviderName(source)
	return p.Source == source || !required && p.Source == "hashicorp/"+name
}

// nativeAliases returns those of the root's guestform blocks, with "" for the default.
func (a *adoption) nativeAliases() (aliases []string) {
	for _, p := range a.config.Providers {
		if p.IsBlock() && p.Module == "" && a.isSource(p, project.NativeSource) {
			aliases = append(aliases, p.Alias)
		}
	}
	slices.Sort(aliases)
	return aliases
}

func (a *adoption) nativeLogin(alias string) login {
	block := a.providerAt(engine.ProviderAddress{Source: project.NativeSource, Alias: alias}).Value
	return login{Login: project.Native.Login(block), block: block}
}

// oldLogin reads the block and the environment of another provider, and says how
// a guestform block can have the same login without holding a secret.
func oldLogin(p *project.Provider, dialect project.Dialect) login {
	l, d := login{Login: dialect.Login(p.Value), block: p.Value}, dialect.Settings()
	if d.Token == nil {
		return l
	}
	// repeated is the expression for the new block, where the old one has a reference.
	repeated := func(s project.Setting) string {
		if v := p.Get(s.Argument); p.Module == "" && (!v.IsKnown() || v.String() != "") {
			return v.Reference()
		}
		return ""
	}
	export := func(name string, parts ...project.Setting) {
		var words []string
		for _, s := range parts {
			if variable := s.Variable(); variable != "" {
				words = append(words, "$"+variable)
			} else {
				words = append(words, "<"+s.Argument+">")
			}
		}
		if os.Getenv(name) == "" {
			l.advice = fmt.Sprintf(`adopt writes no secret into a file, so give guestform the login: export %s="%s"`, name, strings.Join(words, "="))
		}
	}

	id, user := d.Token[0], "user = "+cmp.Or(repeated(d.User), quote(l.User))
	switch expr := repeated(d.Token[len(d.Token)-1]); {
	case expr != "" && len(d.Token) == 1:
		l.arguments = []string{"token = " + expr}
	case expr != "" && repeated(id) != "":
		l.arguments = []string{`token = "${` + repeated(id) + "}=${" + expr + `}"`}
	case expr != "" && id.In(p.Value) != "":
		l.arguments = []string{"token = " + strings.TrimSuffix(quote(id.In(p.Value)+"="), `"`) + "${" + expr + `}"`}
	case l.Token != "":
		export("GUESTFORM_TOKEN", d.Token...)
	case repeated(d.Password) != "":
		l.arguments = []string{user, "password = " + repeated(d.Password)}
	case l.Password != "" && os.Getenv("GUESTFORM_TOKEN") == "":
		l.arguments = []string{user}
		export("GUESTFORM_PASSWORD", d.Password)
	}
	// A user without a password would keep GUESTFORM_TOKEN from being read.
	if l.Password == "" {
		l.User = ""
	}
	if trusts := os.Getenv("GUESTFORM_CA_FILE")+os.Getenv("GUESTFORM_FINGERPRINT") != ""; trusts || l.Insecure == nil || !*l.Insecure {
		l.Insecure = nil
	} else {
		l.arguments = append(l.arguments, "insecure = "+cmp.Or(repeated(d.Insecure), "true"))
	}
	return l
}
