#!/bin/sh
# Starts the reporter without waiting for it. Under systemd it gets a unit of
# its own, since a cloud-init unit that fails takes its processes with it.
if ! { [ -d /run/systemd/system ] &&
	systemd-run --quiet --no-block --unit=guestform-report --description='guestform boot report' \
		--property=DefaultDependencies=no /bin/sh /run/guestform/report.sh "$INSTANCE_ID"; } >/dev/null 2>&1; then
	setsid /bin/sh /run/guestform/report.sh "$INSTANCE_ID" </dev/null >/dev/null 2>&1 &
fi
