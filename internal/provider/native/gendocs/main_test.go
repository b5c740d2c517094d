package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheReferenceIsCurrent(t *testing.T) {
	want, err := page()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../../../../docs/resources.md")
	if diff := cmp.Diff(string(got), want); diff != "" || err != nil {
		t.Fatalf("run `make docs` (%v):\n%s", err, diff)
	}
}
