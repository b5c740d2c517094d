package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestThePageIsCurrent(t *testing.T) {
	want := page()
	got, err := os.ReadFile("../../../../docs/dialect-support.md")
	if diff := cmp.Diff(string(got), want); diff != "" || err != nil {
		t.Fatalf("run `make docs` (%v):\n%s", err, diff)
	}
}
