package bpg

import (
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

func TestSchemaIsUpstreams(t *testing.T) { dialecttest.Schema(t, Provider(), "bpg-0.111.1") }

func TestWhatProjectsUseIsSupported(t *testing.T) { dialecttest.Usage(t, Provider(), "bpg") }
