package virtshared_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/virtshared"
	"github.com/guestform/guestform/internal/testbed"
)

const plainDomain = "<domain><name>a</name></domain>"

func stylesheet(templates string) string {
	return `
<?xml version="1.0"?>
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform" xmlns:exsl="http://exslt.org/common" extension-element-prefixes="exsl">
  <xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>
` + templates + `</xsl:stylesheet>`
}

func TestTransformAppliesAStylesheetOrSaysWhyNot(t *testing.T) {
	testbed.Need(t, "xsltproc")
	got, err := virtshared.Transform(t.Context(), stylesheet(`<xsl:template match="name/text()">b</xsl:template>`), plainDomain)
	if err != nil || !strings.Contains(got, "<domain><name>b</name></domain>") {
		t.Errorf("got %q, %v", got, err)
	}
	fails := func(sheet, want string) {
		t.Helper()
		if _, err := virtshared.Transform(t.Context(), sheet, plainDomain); err == nil || !strings.Contains(err.Error(), want) || machine.Blamed(err) != "xml.0.xslt" {
			t.Errorf("want %q at xml.xslt, got %v", want, err)
		}
	}
	fails(stylesheet("<xsl:template>"), "xslt:4: parser error")
	fails(stylesheet(`<xsl:template match="domain"><domain/><domain/></xsl:template>`), "does not give one <domain>")
	fails(stylesheet(`<xsl:template match="/"><xsl:value-of select="."/></xsl:template>`), "does not give one <domain>")

	written := filepath.Join(t.TempDir(), "written")
	fails(stylesheet(`<xsl:template match="name"><exsl:document href="`+written+`">x</exsl:document></xsl:template>`), "rejects")
	if _, err := os.Stat(written); err == nil {
		t.Error("a stylesheet wrote a file")
	}
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a stylesheet used the network") }))
	defer server.Close()
	fails(stylesheet(`<xsl:include href="`+server.URL+`/more.xsl"/>`), "rejects")

	t.Setenv("PATH", t.TempDir())
	fails(stylesheet(""), "needs the program xsltproc")
	if got, err := virtshared.Transform(t.Context(), " \n", plainDomain); got != plainDomain || err != nil {
		t.Errorf("a blank stylesheet gave %q, %v", got, err)
	}
}

func TestOnlyLayoutIsNoChangeToAStylesheet(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"<a>\n  <b x='1'/>\n</a>\n", `<a><b x="1"></b></a>`, true},
		{"<a><b x='1'/></a>", "<a><b x='2'/></a>", false},
		{"<a><xsl:text> </xsl:text></a>", "<a><xsl:text></xsl:text></a>", false},
		{"<a <", "<a <<", false},
		{"", " \n", true},
	} {
		if got := virtshared.SameStylesheet(c.a, c.b); got != c.same {
			t.Errorf("%q and %q: got %t", c.a, c.b, got)
		}
	}
}
