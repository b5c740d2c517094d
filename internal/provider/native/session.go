package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// session is a configured provider, for the length of one plan or apply.
type session struct {
	opts    hosting.Options
	project owner.Project
	// token tells this session from every other.
	token string
	// driver is nil while the provider's arguments are not known, and when the
	// hypervisor is unreachable.
	driver  machine.Driver
	outage  hosting.Outage
	journal hosting.Journal
	// recalled is zero but in Recall.
	recalled Recalled

	mu sync.Mutex
	// managed holds the ids that the engine has shown to be in the state.
	managed     map[string]bool
	newNetworks []string
	// newVolumes and oldVolumes are those that this apply has made and deleted.
	newVolumes, oldVolumes []string
}

// base is what the resources have in common.
type base struct {
	*session
	what string
	// review is there before the session is, as validation needs it.
	review *hosting.Review
}

// Metadata implements resource.Resource.
func (b *base) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + b.what
}

// Configure implements resource.ResourceWithConfigure.
func (b *base) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	b.session, _ = req.ProviderData.(*session)
}

// cannot returns the summary of an error, such as `Cannot create machine "web"`.
func (b *base) cannot(verb string, name types.String) string {
	if name.IsUnknown() || name.IsNull() {
		return fmt.Sprintf("Cannot %s the %s", verb, b.what)
	}
	return fmt.Sprintf("Cannot %s %s %q", verb, b.what, name.ValueString())
}

// url returns the `url` attribute of a new resource.
func (s *session) url() types.String {
	if s.driver == nil {
		return types.StringUnknown()
	}
	return types.StringValue(s.driver.URL())
}

// online reports whether a refresh or a plan has a hypervisor to ask.
func (s *session) online(diags *diag.Diagnostics) bool {
	fail(diags, hosting.OutageSummary, s.outage.Once())
	return s.driver != nil
}

// checking reports whether a planned change should be checked against the hypervisor.
func (s *session) checking(diags *diag.Diagnostics) bool {
	return !s.opts.Unchecked && s.online(diags)
}

// connected is online for work that cannot be skipped.
func (s *session) connected(diags *diag.Diagnostics) bool {
	if s.driver == nil {
		fail(diags, hosting.OutageSummary, s.outage.Reason())
	}
	return s.driver != nil
}

// applyInput reads the plan or state of an apply, and reports whether that can go on.
func applyInput[M any](ctx context.Context, s *session, get func(context.Context, any) diag.Diagnostics, diags *diag.Diagnostics) (model M, ok bool) {
	if s.connected(diags) {
		diags.Append(get(ctx, &model)...)
	}
	return model, !diags.HasError()
}

// noteManaged records that the state has this id.
func (b *base) noteManaged(id types.String) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.managed == nil {
		b.managed = map[string]bool{}
	}
	b.managed[b.what+" "+id.ValueString()] = true
}

func (s *session) noteNewNetwork(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newNetworks = append(s.newNetworks, name)
}

func (s *session) noteVolume(list *[]string, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, id)
}

// lostVolume reports whether this apply has deleted a volume of m's, for which m restarted.
func (s *session) lostVolume(m machineModel) bool { return len(s.volumesOf(m, &s.oldVolumes)) > 0 }

// freshVolumes returns those of m's volumes that this apply has made.
func (s *session) freshVolumes(m machineModel) []string { return s.volumesOf(m, &s.newVolumes) }

func (s *session) volumesOf(m machineModel, among *[]string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, disk := range m.disks() {
		if slices.Contains(*among, disk.Volume.ValueString()) {
			ids = append(ids, disk.Volume.ValueString())
		}
	}
	return ids
}

func (s *session) hints() machine.Hints {
	s.mu.Lock()
	defer s.mu.Unlock()
	return machine.Hints{NewNetworks: slices.Clone(s.newNetworks)}
}

// checkHolder refuses a name that a stranger holds. A holder that is in the state,
// or is marked as this project's, may be the very resource that is being
// replaced; the CLI's check of the whole plan decides, and so does the create.
func (s *session) checkHolder(holder *machine.NameTakenError) error {
	if holder == nil {
		return nil
	}
	s.mu.Lock()
	managed := s.managed[holder.What+" "+holder.ID]
	s.mu.Unlock()
	if !managed && !holder.Ours {
		return &machine.ArgError{Arg: "name", Err: holder}
	}
	if s.opts.NameHeld != nil {
		s.opts.NameHeld(*holder)
	}
	return nil
}

// gone reports whether err proves that a resource no longer exists. It does not
// if we asked another hypervisor than the one that the resource was made on.
func (b *base) gone(err error, url types.String) (bool, error) {
	if !errors.Is(err, machine.ErrNotFound) {
		return false, err
	}
	if url.IsNull() || url.ValueString() == b.driver.URL() {
		return true, nil
	}
	return false, fmt.Errorf("it was made on %s, and the provider now points at %s, which does not have it. Set url or GUESTFORM_URL "+
		"back; or, to give up on this %s, run: guestform state rm ADDRESS", url.ValueString(), b.driver.URL(), b.what)
}

// refuseProtected adds the error for deleting a resource that has protect set.
func (b *base) refuseProtected(diags *diag.Diagnostics, protect types.Bool, name types.String, verb string) bool {
	if protect.ValueBool() {
		diags.AddError(b.cannot(verb, name), "It has protect = true. If you mean to lose it, apply protect = false first, on its own. "+
			"If it is only tainted, keep it with: guestform untaint ADDRESS")
	}
	return protect.ValueBool()
}
