"""The release. A PyFlink job checks that its client and its workers have the same one."""

VERSION = "0.2.0"
