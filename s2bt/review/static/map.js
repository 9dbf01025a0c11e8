// The map: one date's imagery and scores, the labels on it, and clicks and rectangles.
const COLOURS = { yes: "#35e07c", no: "#ff5544" };

export class Atlas {
  // `dates` holds [date, bounds of its scenes]. `picked` gets [lon, lat] or [west, south, east, north].
  constructor(dates, picked) {
    this.bounds = new Map(dates);
    this.map = L.map("map", { minZoom: 3, maxZoom: 18, boxZoom: false, keyboard: false, doubleClickZoom: false, zoomSnap: 1, fadeAnimation: false });
    this.map.fitBounds(dates.at(-1)[1].flat());
    L.control.scale({ imperial: false }).addTo(this.map);
    this.imagery = L.tileLayer("", { zIndex: 1 });
    this.scores = L.tileLayer("", { zIndex: 2 });
    this.marks = L.layerGroup().addTo(this.map);
    this.drawing = false;
    this.#listen(picked);
  }

  #listen(picked) {
    const frame = this.map.getContainer();
    let start = null, box = null, drawn = false;
    frame.addEventListener("pointerdown", (event) => {
      drawn = false;
      if (!(this.drawing || event.shiftKey) || event.target.closest(".leaflet-control")) return;
      this.map.dragging.disable();
      frame.setPointerCapture(event.pointerId);
      start = this.map.mouseEventToLatLng(event);
      box = L.rectangle([start, start], { color: "#ffd21e", weight: 2, interactive: false }).addTo(this.map);
    }, true);
    frame.addEventListener("pointermove", (event) => box?.setBounds([start, this.map.mouseEventToLatLng(event)]));
    frame.addEventListener("pointerup", () => {
      if (!box) return;
      const edges = box.getBounds().toBBoxString().split(",").map(Number);
      box.remove();
      [box, drawn] = [null, true];
      this.map.dragging.enable();
      picked(edges);
    });
    this.map.on("click", ({ latlng }) => drawn || picked([latlng.wrap().lng, latlng.lat]));
  }

  // `fit` is the number of the model whose scores to show, or null.
  show(date, layer, fit) {
    const query = `{z}/{x}/{y}?date=${encodeURIComponent(date)}`;
    const scenes = this.bounds.get(date).map((corners) => L.latLngBounds(corners));
    if (date !== this.date && !scenes.some((scene) => scene.intersects(this.map.getBounds()))) this.map.fitBounds(scenes[0]);
    this.date = date;
    this.imagery.setUrl(`tiles/${layer}/${query}`).addTo(this.map);
    if (fit) this.scores.setUrl(`tiles/scores/${query}&fit=${fit}`).addTo(this.map);
    else this.scores.remove();
  }

  mark(cards, chosen) {
    this.marks.clearLayers();
    for (const card of cards.filter((each) => each.outline && each.date === this.date)) {
      const color = card.item === chosen?.item ? "#ffd21e" : COLOURS[card.answer] ?? "#ffffff";
      L.geoJSON(card.outline, { interactive: false, style: { color, weight: 2, fill: false } }).addTo(this.marks);
    }
  }

  reveal(card) {
    const place = L.geoJSON(card.outline).getBounds();
    if (!this.map.getBounds().contains(place)) this.map.panTo(place.getCenter(), { animate: false });
  }
}
