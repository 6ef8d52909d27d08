//! Renders time series as an SVG image.

const PLOT_WIDTH: f64 = 640.0;
const PLOT_HEIGHT: f64 = 90.0;
const MARGIN: f64 = 40.0;
const AUTOSCALED_COLOR: &str = "#0969da";
const FIXED_COLOR: &str = "#8c959f";

/// Two time series of `(seconds, value)` points.
pub struct Panel<'a> {
    pub title: &'a str,
    pub autoscaled: &'a [(f64, f64)],
    pub fixed: &'a [(f64, f64)],
}

pub fn render_svg(panels: &[Panel], duration_seconds: f64) -> String {
    let (width, height) = (PLOT_WIDTH + 2.0 * MARGIN, (PLOT_HEIGHT + MARGIN) * panels.len() as f64 + MARGIN);
    let panel_elements: String =
        (0..).zip(panels).map(|(index, panel)| render_panel(panel, index, duration_seconds)).collect();
    let right_edge = MARGIN + PLOT_WIDTH;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="{width}" height="{height}" fill="white"/>
<text x="{right_edge}" y="16" text-anchor="end"><tspan fill="{AUTOSCALED_COLOR}">autoscaled</tspan>, <tspan fill="{FIXED_COLOR}">fixed at max</tspan></text>
{panel_elements}<text x="{right_edge}" y="{}" text-anchor="end">{duration_seconds:.0} s</text>
</svg>
"#,
        height - MARGIN / 2.0
    )
}

fn render_panel(panel: &Panel, index: u32, duration_seconds: f64) -> String {
    let max_value = panel.autoscaled.iter().chain(panel.fixed).map(|&(_, value)| value).fold(0.0, f64::max);
    let render_series = |series: &[(f64, f64)], color: &str| {
        let format_point = |&(seconds, value): &(f64, f64)| {
            format!("{:.0},{:.0} ", PLOT_WIDTH * seconds / duration_seconds, PLOT_HEIGHT * (1.0 - value / max_value))
        };
        let points = String::from_iter(series.iter().map(format_point));
        format!(r#"<polyline fill="none" stroke="{color}" stroke-width="1.5" points="{points}"/>"#)
    };
    format!(
        r#"<g transform="translate({MARGIN} {})">
<text y="-8">{}</text><text x="-4" y="4" text-anchor="end">{max_value:.*}</text><text x="-4" y="{PLOT_HEIGHT}" text-anchor="end">0</text>
<path fill="none" stroke="black" stroke-width="0.5" d="M0 0V{PLOT_HEIGHT}H{PLOT_WIDTH}"/>
{}
{}
</g>
"#,
        MARGIN + (PLOT_HEIGHT + MARGIN) * f64::from(index),
        panel.title,
        usize::from(max_value < 10.0),
        render_series(panel.fixed, FIXED_COLOR),
        render_series(panel.autoscaled, AUTOSCALED_COLOR)
    )
}
