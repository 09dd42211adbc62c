package report

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// Bar is the gateway's speed on one workload, as a multiple of a peer's.
type Bar struct {
	Peer, Workload string
	Ratio          float64
	Target         float64 // zero if there is none
}

// The chart's layout, in pixels.
const (
	chartWidth = 760
	plotLeft   = 290
	plotWidth  = 400
	plotTop    = 66
	rowHeight  = 21
	margin     = 20
)

// The chart paints its own background, so that it is legible whatever the page behind it.
const chartStyle = `<style>
svg { --background: #fff; --text: #1f2328; --muted: #59636e; --grid: #d1d9e0; --bar: #0969da; --missed: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --background: #0d1117; --text: #f0f6fc; --muted: #9198a1; --grid: #3d444d; --bar: #4493f8; --missed: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--text) }
.background { fill: var(--background) } .title { font-size: 16px; font-weight: 600 } .peer { font-weight: 600 }
.muted { fill: var(--muted) } .grid { stroke: var(--grid) } .parity { stroke: var(--muted) }
.bar { fill: var(--bar) } .missed { fill: var(--missed) } .target { stroke: var(--text); stroke-width: 2 }
</style>
`

// RenderChart draws the bars as SVG, grouped by peer in order of appearance.
func (r *Report) RenderChart(bars []Bar) string {
	var peers []string
	byPeer := map[string][]Bar{}
	maxRatio := 1.0
	for _, bar := range bars {
		if r.HideTargets {
			bar.Target = 0
		}
		if byPeer[bar.Peer] == nil {
			peers = append(peers, bar.Peer)
		}
		byPeer[bar.Peer] = append(byPeer[bar.Peer], bar)
		maxRatio = max(maxRatio, bar.Ratio, bar.Target)
	}

	c := canvas{scale: math.Ceil(maxRatio)}
	bottom := float64(plotTop + rowHeight*len(bars) + (rowHeight+8)*len(peers) + 8)
	c.drawText(margin, 30, "title", "start", "Requests per CPU second, as a multiple of each peer's")
	legend := "1x is equal speed."
	if !r.HideTargets {
		legend += " A tick marks the target, if there is one; orange bars miss it."
	}
	c.drawText(margin, 50, "muted", "start", legend)
	c.drawGrid(bottom)
	y := float64(plotTop)
	for _, peer := range peers {
		y += rowHeight + 8
		c.drawText(margin, y, "peer", "start", "Against "+peer)
		for _, bar := range byPeer[peer] {
			y += rowHeight
			c.drawBar(y, bar)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 %[1]d %.0[2]f" width="%[1]d" height="%.0[2]f">`+
		"\n<title>The gateway's speed relative to its peers</title>\n%s"+`<rect class="background" width="100%%" height="100%%" rx="6"/>`+"\n%s</svg>\n",
		chartWidth, bottom+32, chartStyle, c.String())
}

type canvas struct {
	strings.Builder
	scale float64 // the ratio at the plot's right edge
}

func (c *canvas) ratioToX(ratio float64) float64 { return plotLeft + plotWidth*ratio/c.scale }

func (c *canvas) drawGrid(bottom float64) {
	for ratio := 1.0; ratio <= c.scale; ratio += math.Ceil(c.scale / 10) {
		class := "grid"
		if ratio == 1 {
			class = "parity"
		}
		c.drawVerticalLine(c.ratioToX(ratio), plotTop+8, bottom, class)
		c.drawText(c.ratioToX(ratio), bottom+16, "muted", "middle", fmt.Sprintf("%.0fx", ratio))
	}
}

func (c *canvas) drawBar(y float64, bar Bar) {
	class := "bar"
	if bar.Ratio < bar.Target {
		class = "missed"
	}
	c.drawText(margin+12, y, "muted", "start", bar.Workload)
	fmt.Fprintf(c, `<rect class="%s" x="%d" y="%.0f" width="%.1f" height="13" rx="2"/>`+"\n", class, plotLeft, y-11, c.ratioToX(bar.Ratio)-plotLeft)
	if bar.Target > 0 {
		c.drawVerticalLine(c.ratioToX(bar.Target), y-13, y+4, "target")
	}
	c.drawText(chartWidth-margin, y, "", "end", FormatRatio(bar.Ratio))
}

func (c *canvas) drawVerticalLine(x, top, bottom float64, class string) {
	fmt.Fprintf(c, `<path class="%s" d="M%.1f %.0fV%.0f"/>`+"\n", class, x, top, bottom)
}

func (c *canvas) drawText(x, y float64, class, anchor, text string) {
	fmt.Fprintf(c, `<text class="%s" x="%.0f" y="%.0f" text-anchor="%s">%s</text>`+"\n", class, x, y, anchor, html.EscapeString(text))
}
