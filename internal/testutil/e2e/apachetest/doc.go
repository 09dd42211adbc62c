// Package apachetest holds the end-to-end tests of .htaccess files and Basic authentication.
// Most send the same requests to Apache httpd and to the gateway over one directory tree.
package apachetest
