// Package testsite starts complete sites, each a gateway and the application behind it, for the
// end-to-end tests, the browser tests and loadtest.
package testsite
