// Package browser tests the console in Chromium. scripts/test runs it.
package browser
