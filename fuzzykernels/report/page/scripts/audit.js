// The labels most likely wrong, each beside all of its votes.
const MOST_NAMES_ON_A_TILE = 20;

showFigures(find("#doubtful .figures"), content.doubtful, (image) => {
  const [other, chance] = image.probabilities.find(([number]) => number !== image.given) ?? [];
  const isLikeliest = image.probabilities[0][0] === image.given;
  const rival = other === undefined ? "" : `${content.classes[other]}, ${percent(chance)}`;
  const fits = image.voters.length <= MOST_NAMES_ON_A_TILE;
  const given = image.tied ? "A tie, taken as" : image.votes.length || !image.guess ? "Given" : `From a ${image.guess[1]}`;
  return [
    `${given}: ${content.classes[image.given]}, ${percent(image.doubt)} likely wrong`,
    isLikeliest ? `Still the likeliest class${rival && `; next is ${rival}`}` : `Likelier: ${rival}`,
    image.votes.length && `${content.tally}:\n${votesInWords(image, fits)}${fits ? "" : "\nThe large view has the names"}`,
  ];
});
