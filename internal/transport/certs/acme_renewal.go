package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"gateway/internal/logutil"
	"gateway/internal/syncutil"
)

const (
	// storagePollInterval is how often a domain looks for another gateway's certificate, and
	// duePollInterval how often while it needs one.
	storagePollInterval = time.Minute
	duePollInterval     = time.Second
	// replacementCooldown follows a new certificate, in case the authority asks to renew every one at once.
	replacementCooldown = time.Hour

	// Bounds of the interval between requests for ACME Renewal Information (RFC 9773, section 4.3).
	minRenewalInfoInterval     = time.Minute
	defaultRenewalInfoInterval = 6 * time.Hour
	maxRenewalInfoInterval     = 24 * time.Hour
)

// acmeDomain obtains and renews the certificate of one domain.
type acmeDomain struct {
	source       *acmeSource
	name         string
	log          *slog.Logger
	throttledLog *slog.Logger

	served     atomic.Pointer[tls.Certificate]
	lastError  atomic.Pointer[error] // of the latest order
	challenges pendingChallenges
	// firstOrderDone is closed once there is a valid certificate, or the next order must wait.
	firstOrderDone     chan struct{}
	markFirstOrderDone func()

	// The rest belongs to runRenewalLoop.
	stored            storedCertificate
	history           versionedValue[orderHistory]
	backoff           orderBackoff
	renewalInfo       acme.RenewalInfo // of stored
	nextRenewalInfoAt time.Time
}

func newACMEDomain(source *acmeSource, name string) *acmeDomain {
	d := &acmeDomain{source: source, name: name, log: source.log.With("domain", name), firstOrderDone: make(chan struct{})}
	d.throttledLog = logutil.NewThrottledLogger(d.log, 10*time.Minute, 1)
	d.markFirstOrderDone = sync.OnceFunc(func() { close(d.firstOrderDone) })
	encoded, _ := source.files.readValue(context.Background(), name) // runRenewalLoop logs an error
	d.served.Store(d.decodeCertificate(encoded).value)
	return d
}

// waitForCertificate returns the certificate. If there is no valid one, it waits for the first order.
// An expired certificate is returned as a last resort.
func (d *acmeDomain) waitForCertificate() (*tls.Certificate, error) {
	if certificate := d.served.Load(); isUnexpired(certificate) {
		return certificate, nil
	}
	select {
	case <-d.firstOrderDone:
	case <-time.After(firstOrderTimeout):
	}
	if certificate := d.served.Load(); certificate != nil {
		return certificate, nil
	}
	if err := d.lastError.Load(); err != nil {
		return nil, fmt.Errorf("no certificate for %s: %w", d.name, *err)
	}
	return nil, fmt.Errorf("no certificate for %s yet", d.name)
}

func isUnexpired(certificate *tls.Certificate) bool {
	return certificate != nil && time.Now().Before(certificate.Leaf.NotAfter)
}

func (d *acmeDomain) runRenewalLoop(ctx context.Context) {
	defer d.markFirstOrderDone()
	for syncutil.Sleep(ctx, d.renewIfDue(ctx)) {
	}
}

// renewIfDue places an order if one is needed and allowed. It returns the delay until the next call.
func (d *acmeDomain) renewIfDue(ctx context.Context) time.Duration {
	d.replicateState(ctx)
	d.refreshRenewalInfo(ctx)
	delay := time.Until(d.getNextOrderTime())
	if delay <= 0 {
		if d.orderUnderLock(ctx) {
			return 0
		}
		return duePollInterval
	}
	d.markFirstOrderDone()
	if isUnexpired(d.stored.value) {
		return min(delay, storagePollInterval)
	}
	d.throttledLog.Warn("no valid certificate; waiting after failed orders", "next_order", d.getNextOrderTime())
	return min(delay, 5*duePollInterval)
}

// replicateState makes memory, state_dir and the shared store agree on the latest certificate and history.
func (d *acmeDomain) replicateState(ctx context.Context) {
	storages := d.source.listStorages()
	latest, err := replicateValue(ctx, storages, d.name, d.stored, d.decodeCertificate)
	if latest.value != d.stored.value {
		d.useCertificate(latest)
	}
	var historyErr error
	d.history, historyErr = replicateValue(ctx, storages, d.name+historySuffix, d.history, decodeHistory)
	d.logStorageError(ctx, errors.Join(err, historyErr))
}

func (d *acmeDomain) logStorageError(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		d.throttledLog.Warn("cannot read or write ACME data in state_dir or the shared store", "error", err)
	}
}

func (d *acmeDomain) useCertificate(certificate storedCertificate) {
	leaf := certificate.value.Leaf
	if d.stored.value != nil {
		d.startCooldown(leaf)
	}
	d.stored, d.renewalInfo, d.nextRenewalInfoAt = certificate, acme.RenewalInfo{}, time.Time{}
	d.served.Store(certificate.value)
	if isUnexpired(certificate.value) {
		d.markFirstOrderDone()
	}
	d.log.Info("certificate in use", "expires", leaf.NotAfter)
}

func (d *acmeDomain) startCooldown(leaf *x509.Certificate) {
	d.backoff = orderBackoff{until: time.Now().Add(min(replacementCooldown, time.Until(leaf.NotAfter)/3))}
}

// refreshRenewalInfo asks the authority when to renew, as often as it says.
func (d *acmeDomain) refreshRenewalInfo(ctx context.Context) {
	now := time.Now()
	if !isUnexpired(d.stored.value) || now.Before(d.nextRenewalInfoAt) {
		return
	}
	client, transport := d.source.newClient()
	info, err := client.GetRenewalInfo(ctx, d.stored.value.Leaf)
	interval := defaultRenewalInfoInterval
	if info.RetryAfter != nil {
		interval = info.RetryAfter.Sub(now)
	}
	d.nextRenewalInfoAt = selectLaterTime(now.Add(min(max(interval, minRenewalInfoInterval), maxRenewalInfoInterval)), transport.retryAfter)
	switch {
	case err == nil && !info.SameWindow(d.renewalInfo): // each response has a new random time in the window
		d.renewalInfo = info
	case err != nil && ctx.Err() == nil && !errors.Is(err, acme.ErrUnsupported):
		d.log.Warn("cannot ask the authority when to renew the certificate", "error", err)
	}
}

func (d *acmeDomain) getNextOrderTime() time.Time {
	earliest := selectLaterTime(d.backoff.until, d.history.value.getEarliestOrderTime())
	if d.stored.value == nil {
		return earliest
	}
	renewAt := getTimeAtLifetimeFraction(d.stored.value.Leaf, 2.0/3)
	if d.renewalInfo.HasWindow() {
		if renewAt = getTimeAtLifetimeFraction(d.stored.value.Leaf, 0.9); d.renewalInfo.SelectedTime.Before(renewAt) {
			renewAt = d.renewalInfo.SelectedTime
		}
	}
	return selectLaterTime(earliest, renewAt)
}

func getTimeAtLifetimeFraction(leaf *x509.Certificate, fraction float64) time.Time {
	return leaf.NotBefore.Add(time.Duration(fraction * float64(leaf.NotAfter.Sub(leaf.NotBefore))))
}

// orderUnderLock places an order, unless another gateway is doing so or has just done so. It returns
// false if it must be called again later.
func (d *acmeDomain) orderUnderLock(ctx context.Context) bool {
	d.source.orderMu.Lock()
	defer d.source.orderMu.Unlock()
	if shared := d.source.shared; shared != nil {
		isAcquired, err := shared.tryLock(ctx, d.name+lockSuffix, orderLockTTL)
		d.logStorageError(ctx, err)
		isUrgent := d.stored.value == nil || time.Now().After(getTimeAtLifetimeFraction(d.stored.value.Leaf, 5.0/6))
		if isAcquired {
			defer shared.deleteValue(ctx, d.name+lockSuffix)
		} else if err == nil || !isUrgent {
			return false
		}
	}
	if d.replicateState(ctx); ctx.Err() == nil && time.Until(d.getNextOrderTime()) <= 0 {
		d.orderCertificate(ctx)
	}
	return true
}

// orderCertificate places one order, and stores its result even during shutdown.
func (d *acmeDomain) orderCertificate(ctx context.Context) {
	challengeType := d.history.value.getChallengeType()
	certificate, result := d.placeOrder(ctx, challengeType)
	isCanceled := ctx.Err() != nil
	ctx = context.WithoutCancel(ctx)
	if result.err == nil {
		for _, s := range d.source.listStorages() {
			d.logStorageError(ctx, s.writeValue(ctx, d.name, certificate.encoded)) // replicateState tries again
		}
		d.useCertificate(certificate)
		d.startCooldown(certificate.value.Leaf)
		return
	}
	if isCanceled && !result.wasValidated {
		return
	}
	now := time.Now()
	d.lastError.Store(&result.err)
	d.backoff.recordFailure(result, now)
	d.history = d.history.value.withFailure(result, now)
	d.replicateState(ctx)
	message := "certificate order failed"
	if result.wasValidated {
		message += "; the authority must reach this gateway under that name on port 443 or 80, and gateways that share a name need tls.acme.secret"
	}
	if !isCanceled {
		d.log.Error(message, "challenge", challengeType, "next_order", d.getNextOrderTime(), "error", result.err)
	}
}
